#!/usr/bin/env bash
# Stands in for real work. It notes its name in out/jobs.log, and fails while out/NAME.broken exists.
mkdir -p out
echo "$1" >>out/jobs.log
if [ -e "out/$1.broken" ]; then
    echo "$1 failed; remove out/$1.broken to mend it" >&2
    exit 1
fi
