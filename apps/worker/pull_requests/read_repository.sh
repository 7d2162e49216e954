# Packs a repository's files as they are now, committed or not. It runs in a read-only sandbox without a network, since
# the repository's settings are the agent's. reading.py is the other end:
#
#   1. This writes "COMMIT TREE" for each commit that the work builds on, newest first, and an empty line.
#   2. It reads the base branch's name, and writes the newest of those commits that came from it, and an empty line.
#   3. It reads the commit that the pull request starts from.
#   4. It writes "COMMIT SIZE", and a pack of that size with a commit of the files on top of the start.
set -eu

refuse() {
    echo "$*" >&2
    exit 1
}

[ -e .git ] || refuse "Its .git is gone."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export GIT_DIR="$PWD/.git" GIT_WORK_TREE="$PWD"
git() {
    command git -c core.fsmonitor=false -c core.hooksPath=/dev/null -c core.splitIndex=false -c core.safecrlf=false \
        -c core.quotePath=false -c log.showSignature=false -c core.excludesFile="$scratch/ignore" \
        -c lfs.storage="$scratch/lfs" "$@"
}
printf '%s\n' "$LEFT_OUT" > "$scratch/ignore"

# All that git writes goes to the scratch folder.
index=$(git rev-parse --git-path index)
objects=$(git rev-parse --git-path objects)
mkdir "$scratch/objects"
export GIT_INDEX_FILE="$scratch/index" GIT_OBJECT_DIRECTORY="$scratch/objects"
export GIT_ALTERNATE_OBJECT_DIRECTORIES="\"$objects\""
if [ -f "$index" ]; then cp -p "$index" "$GIT_INDEX_FILE"; else git read-tree HEAD; fi

conflicts=$(git diff-files --name-only --diff-filter=U | uniq | head -n 5)
[ -z "$conflicts" ] || refuse "A conflict is not resolved in: $conflicts"
unsaved=$(git status --porcelain=v2 --untracked-files=no --ignore-submodules=untracked | grep '^1 .. S.M' | cut -d ' ' -f 9-)
[ -z "$unsaved" ] || refuse "A pull request can't carry changes inside a submodule: $unsaved"

heads="HEAD $(git rev-parse --quiet --verify MERGE_HEAD || true)"
git log --topo-order --max-count="$MAX_COMMITS" --format='%H %T' $heads --
echo

# Only the log's own file has the id that was cloned, as the old value of its first line.
read -r base
log=$(git rev-parse --git-path "logs/refs/remotes/origin/$base")
tips=$(
    { echo "refs/remotes/origin/$base"; [ ! -f "$log" ] || tail -n 500 "$log" | cut -d ' ' -f 1,2 | tr ' ' '\n'; } |
        git cat-file --batch-check='%(objecttype) %(objectname)' | sed -n 's/^commit //p' | sort -u
)
for head in $heads; do
    [ -z "$tips" ] || git merge-base --all "$head" $tips || true
done
echo
read -r start

# git lists another repository inside this one as a folder. That and a virtual environment are not the work.
git ls-files --others --exclude-standard > "$scratch/untracked"
sed -n -e 's|/pyvenv\.cfg$|/|' -e 's/[][*?]/\\&/g' -e 's|.*/$|/&|p' "$scratch/untracked" >> "$scratch/ignore"
git add --all
if [ -n "$OUTPUTS" ] && [ -z "$(git ls-tree "$start" "$OUTPUTS")" ]; then
    git rm -r --cached --force --quiet --ignore-unmatch -- "$OUTPUTS"
fi

large=$(git diff-index --cached --name-only --diff-filter=d "$start" -- ':(attr:filter=lfs)' | head -n 5)
[ -z "$large" ] || refuse "A pull request can't carry files that Git LFS keeps: $large"

commit=$(git commit-tree --no-gpg-sign -p "$start" -m "The workspace" "$(git write-tree)")
printf '%s\n' "$commit" "^$start" | git pack-objects --quiet --revs --stdout > "$scratch/pack"
echo "$commit $(wc -c < "$scratch/pack")"
cat "$scratch/pack"
read -r _ || true  # the sandbox ends with this script, so it waits until the pack has been read
