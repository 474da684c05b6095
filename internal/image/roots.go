package image

import (
	"os"
	"path"
	"slices"
)

// Bundles are where distributions keep their trusted certificates. The first is Debian's.
var Bundles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}

// CopyHostCertificates gives the host image a copy of the host's trusted certificates, which the
// gateway's can be added to, in place of a read-only view. A stored image has its own.
func (im *Image) CopyHostCertificates() {
	if im.Name != HostName {
		return
	}
	dir := path.Dir(Bundles[0])
	im.Shared = slices.DeleteFunc(im.Shared, func(name string) bool { return name == dir })
	im.addDir(dir)
	for _, name := range Bundles {
		if roots, err := os.ReadFile(name); err == nil {
			im.Files = append(im.Files, File{Path: Bundles[0], Mode: 0o644, Data: string(roots)})
			return
		}
	}
}
