# Turns a command's --help into a man page. Takes the variables name, section and version.

function text(line) {
  gsub(/\\/, "\\e", line)
  gsub(/-/, "\\-", line)
  return "\\&" line
}

# The description comes first, and ends at the usage, which only older releases of CLI11 label.
!described && /^(Usage: )?muster[a-z_ ]* \[OPTIONS\]/ {
  described = 1
  sub(/^Usage: /, "")
  printf ".TH %s %d \"\" \"Muster %s\"\n.SH NAME\n", toupper(name), section, version
  print name " \\- " text(substr(description, 2)) "\n.SH SYNOPSIS\n.nf\n" text($0)
  next
}
!described { if (NF) description = description " " $0; next }
/^[A-Z][A-Za-z ]*:$/ { print ".SH " toupper(substr($0, 1, length($0) - 1)) "\n.nf"; next }
{ print text($0) }
END {
  print ".SH SEE ALSO\n.BR muster (1),\n.BR musterd (8),\nand the manual in\n.I share/doc/muster"
  print "under the prefix of the install, such as\n.IR /usr ."
}
