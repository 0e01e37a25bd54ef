#!/usr/bin/env bash
# A load fails on a bad row, says why, is mended, and restarts without repeating its extracts.
set -euo pipefail

here=$(dirname "$0")
run=demo-$(date +%Y%m%d-%H%M%S)-$$

say() { printf '\n== %s\n' "$*"; }
typed() { printf '$ %s\n' "$*"; "$@"; }
sqlite() { python3 -c 'import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.stdin.read())' "$1"; }

say "The shop has one bad row: invoice line 4 names a track that does not exist."
mkdir -p "$here/out"
sqlite "$here/out/demo-shop.db" <"$here/sql/sample_shop.sql"
sqlite "$here/out/demo-shop.db" <<<"update InvoiceLine set TrackId = 33 where InvoiceLineId = 4"

say "The load extracts the tables and builds the dimensions. Then it fails, and says why."
status=0
typed loadplan run "$here/pipeline.yaml" --id "$run" --var source=sqlite:///out/demo-shop.db || status=$?
if [ "$status" -ne 1 ]; then
    echo "The run should have failed, with exit status 1, but gave $status." >&2
    exit 1
fi

say "We mend the row in the staging table:"
mend="update stage_invoice_line set TrackId = 3 where InvoiceLineId = 4"
echo "$mend"
sqlite "$here/out/warehouse.db" <<<"$mend"

say "A preview shows what a restart would keep, and what it would run."
typed loadplan restart "$run" --dry-run

say "The restart goes on from the failure. The extracts do not run again."
typed loadplan restart "$run"

say "Revenue by country, now in $here/out/warehouse.db:"
typed loadplan logs "$run" publish/show
