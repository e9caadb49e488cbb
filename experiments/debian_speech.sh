#!/usr/bin/env bash
# Unpack Debian's openly licensed speech into a folder for each speaker. It needs apt and ffmpeg,
# and installs nothing. The licences are in research/codeclab/assets/nano/README.md.
#
#     experiments/debian_speech.sh data
set -euo pipefail
out=$(realpath -m "${1:?give the folder to fill}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
apt-get download asterisk-core-sounds-{en,fr,it,ru}-g722 asterisk-core-sounds-en festvox-ru
for package in *.deb; do dpkg -x "$package" root; done

mkdir -p "$out/ru-festvox"
cp root/usr/share/festival/voices/russian/*/wav/*.wav "$out/ru-festvox"

for language in en fr it ru; do
    mkdir -p "$out/$language"
    pushd root/usr/share/asterisk/sounds/"$language"_??_* >/dev/null
    inputs=() outputs=() count=0
    while read -r file; do
        inputs+=(-f g722 -i "$file")
        outputs+=(-map $((count++)) "$out/$language/$(tr / _ <<<"${file%.g722}").wav")
    done < <(find . -name '*.g722' -size +0 -printf '%P\n' | grep -Ev 'silence/|beep|tone|monkeys')
    ffmpeg -nostdin -loglevel error -y "${inputs[@]}" "${outputs[@]}"
    popd >/dev/null
done

# The English prompts come with their text, as lines of "name: text". For the latent predictor,
# every eighth is also listed in held-out.jsonl, and the others in train.jsonl.
zcat root/usr/share/doc/asterisk-core-sounds-en/core-sounds-en.txt.gz | python3 -c '
import json, pathlib, sys
folder = pathlib.Path(sys.argv[1])
with open(folder / "metadata.jsonl", "w") as rows:
    for line in sys.stdin:
        name, _, text = line.strip().partition(": ")
        name = name.replace("/", "_") + ".wav"
        if (folder / name).exists() and text.strip() and not set(text) & set("[(<"):
            print(json.dumps({"file_name": name, "text": text.strip()}), file=rows)
' "$out/en"
awk 'NR % 8' "$out/en/metadata.jsonl" >"$out/en/train.jsonl"
awk '!(NR % 8)' "$out/en/metadata.jsonl" >"$out/en/held-out.jsonl"
