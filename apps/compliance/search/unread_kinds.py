"""Why a file without a reader is listed. An officer clears by cause, so a voicemail can't share one with programs."""

import re

UNKNOWN_KIND = "This kind of file can't be read, so only its plain bytes were searched"
PROGRAM_OR_FONT = "A program or font can't be read, so only its plain bytes were searched"
RECORDING = "A recording or video can't be read, so nothing that is said or shown in it was searched"
ARCHIVE = "This kind of archive can't be unpacked, so the files in it were not searched"

# Each cause with the patterns of its files' first bytes. Programs are cleared unseen, so their patterns are strict.
_SIGNATURES = {
    PROGRAM_OR_FONT: (
        rb"\x7fELF",
        rb"MZ.{62,1024}?PE\0\0",
        rb"[\xce\xcf]\xfa\xed\xfe|\xfe\xed\xfa[\xce\xcf]",  # Mach-O
        rb"\xca\xfe\xba\xbe",  # a Java class, or Mach-O for several processors
        rb"\0asm\x01\0\0\0",
        rb"(?:\x03\xf3|.[\x0c\x0d])\r\n.{4,12}[c\xe3]\0\0\0\0",  # Python's bytecode before 3.8
        rb"(?:\0\x01\0\0|OTTO|true)\0[\x01-\x40].{6}[A-Za-z][ -~]{3}",  # an Access database has the same first four
        rb"ttcf\0[\x01\x02]\0\0",
        rb"wOF[F2](?:\0\x01\0\0|OTTO|true|ttcf)",
    ),
    RECORDING: (
        rb"(?:RIFF|RF64).{4}(?:WAVE|AVI )",
        rb"FORM.{4}AIF[FC]",
        rb"ID3[\x02-\x04]|\xff[\xe2\xe3\xf0-\xf3\xf8-\xfb]",  # MP3 and AAC
        rb"OggS\0|fLaC|#!AMR|caff\0|\.snd\0|FLV\x01",
        rb".{4}ftyp(?!hei|hev|mif|msf|avi|crx)|.{4}(?:moov|mdat)",  # MP4 and QuickTime, but not their kin for photos
        rb"\x1a\x45\xdf\xa3",  # Matroska and WebM
        rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",  # Windows Media
        rb"\0\0\x01[\xb3\xba]|(?:G.{187}){4}",  # MPEG's streams
    ),
    ARCHIVE: (
        rb"7z\xbc\xaf\x27\x1c|Rar!\x1a\x07|MSCF\0|xar!\0|!<arch>\n|hsqs|LZIP\x01",
        rb"\x28\xb5\x2f\xfd",  # zstd
        rb"\x04\x22\x4d\x18",  # LZ4
        rb"\x5d\0\0",  # LZMA
        rb"\x1f\x9d",  # compress
        rb"\xff\x06\0\0sNaPpY",
        rb"07070[127]",  # cpio
        rb"\xed\xab\xee\xdb",  # RPM
    ),
}
_PATTERNS = {cause: re.compile(b"|".join(patterns), re.DOTALL) for cause, patterns in _SIGNATURES.items()}


def why_unread(start: bytes) -> str:
    for cause, pattern in _PATTERNS.items():
        if pattern.match(start):
            return cause
    return UNKNOWN_KIND
