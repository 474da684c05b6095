package seccomp

import "golang.org/x/sys/unix"

const arch = unix.AUDIT_ARCH_AARCH64

var allowedOnThisArch []int

var forWASIOnThisArch []int

var forMonitorsOnThisArch []int
