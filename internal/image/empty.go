package image

import "io/fs"

// Empty returns the image that a WebAssembly program gets in place of the host's:
// it has accounts, a home and /tmp.
func Empty() *Image {
	return &Image{
		Name: "empty",
		Env:  []string{"LANG=C.UTF-8"},
		Files: []File{
			{Path: "/etc", Mode: fs.ModeDir | 0o755},
			{Path: "/etc/passwd", Mode: 0o644, Data: "root:x:0:0:root:/:\nuser:x:1000:1000:user:/home/user:\n"},
			{Path: "/home", Mode: fs.ModeDir | 0o755},
			{Path: Home, Mode: fs.ModeDir | 0o755, Owner: UserID},
			{Path: "/tmp", Mode: fs.ModeDir | fs.ModeSticky | 0o777},
		},
	}
}
