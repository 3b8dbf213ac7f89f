# Every *.hcl in this folder is read. After a change: systemctl reload weir.
# This policy allows nothing. Whole examples are in /usr/share/doc/weir/examples.

policy "default" {
  # use = ["pypi", "npm"]
  #
  # allow "docs" {
  #   hosts   = ["docs.python.org"]
  #   methods = ["GET"]
  # }
}
