from apps.core.text import whole_characters


def test_a_cut_never_falls_inside_a_character():
    data = "aé€😀z".encode()
    for cut in range(len(data) + 1):
        assert whole_characters(data[:cut]).decode() == data[:cut].decode(errors="ignore")
