# Rewrites the tables of go-md2man to fit 80 columns. Its version 2.0.2 leaves many a long cell on
# one line, and starts a new row after each one that it does wrap.
function width(text) {
	gsub(/\\f[A-Z]|\\&/, "", text)
	gsub(/\\/, "", text)
	return length(text)
}

function longest_word(text,    words, i, most) {
	for (i = split(text, words, /[ \n]/); i; i--)
		if (width(words[i]) > most) most = width(words[i])
	return most
}

function add_row(text,    cells, c) {
	split(text, cells, "\t")
	rows++
	for (c = 1; c <= columns; c++) {
		sub(/^T\{\n/, "", cells[c])
		sub(/\nT\}$/, "", cells[c])
		cell[rows, c] = cells[c]
		if (width(cells[c]) > wanted[c]) wanted[c] = width(cells[c])
		if (longest_word(cells[c]) > needed[c]) needed[c] = longest_word(cells[c])
	}
}

# Narrows the columns that are widest, as far as their words allow.
function share_out(room,    c, total, widest) {
	for (c = 1; c <= columns; c++) total += given[c] = wanted[c]
	for (; total > room; total--) {
		widest = 0
		for (c = 1; c <= columns; c++)
			if (given[c] > needed[c] && (!widest || given[c] > given[widest])) widest = c
		if (!widest) break
		given[widest]--
	}
}

function print_table(    r, c, text) {
	share_out(70 - 3 * columns)
	for (c = 1; c <= columns; c++)
		printf "%s%s", (given[c] < wanted[c] ? "lw(" given[c] "n)" : "l"), (c < columns ? " " : ".\n")
	for (r = 1; r <= rows; r++) {
		for (c = 1; c <= columns; c++) {
			text = cell[r, c]
			if (width(text) > given[c]) text = "T{\n.na\n\\&" text "\nT}"
			printf "%s%s", text, (c < columns ? "\t" : "\n")
		}
	}
	rows = 0
	split("", wanted)
	split("", needed)
}

# The first line has man run tbl. The second keeps names from being hyphenated.
NR == 1 { print "'\\\" t\n.nr HY 0" }
/^\.TE/ { print_table(); part = "" }
part == "format" && /;$/ { print; next }
part == "format" {
	if (/\.$/) { columns = gsub(/l/, ""); part = "rows" }
	next
}
part == "rows" {
	row = row $0
	if (/T\{$/) in_block = 1; else if (/^T\}/) in_block = 0
	if (in_block) row = row "\n"
	else if (gsub(/\t/, "\t", row) >= columns - 1) { add_row(row); row = "" }
	next
}
/^\.TS/ { part = "format" }
{ print }
