package bridge

// Pin mounts a namespace in dir, unless one is there, for a later Open to build on.
func Pin(dir string) error {
	ns, err := openNamespace(dir)
	if err != nil {
		return explain(err)
	}
	return ns.close(false)
}
