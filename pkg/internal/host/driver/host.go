package driver

import "path/filepath"

// HostPaths lists what HostImage takes from this host: programs, libraries, and
// the little of /etc without which they do not run. Some may be symbolic links.
func HostPaths() []string {
	var paths []string
	for _, pattern := range []string{
		"/usr", "/opt", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32",
		"/etc/alternatives", "/etc/ld.so.cache", "/etc/ld.so.conf", "/etc/ld.so.conf.d",
		"/etc/os-release", "/etc/debian_version", "/etc/protocols", "/etc/services", "/etc/mime.types",
		"/etc/fonts", "/etc/java", "/etc/java-*", "/etc/maven/m2.conf", "/etc/maven/logging",
		"/etc/python3.*", "/etc/chromium.d", "/etc/crypto-policies",
		"/etc/ssl/openssl.cnf", "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
	} {
		found, _ := filepath.Glob(pattern)
		paths = append(paths, found...)
	}
	return paths
}

// HostHidden lists, as patterns, the folders within HostPaths that hold a host's
// own settings or data, and that HostImage leaves empty.
func HostHidden() []string {
	return []string{"/usr/local/etc", "/usr/local/var", "/opt/containerd", "/etc/java-*/management"}
}
