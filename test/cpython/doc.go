// Package cpython checks that a sandbox is an ordinary Linux machine, by running
// CPython's own tests outside and inside one and comparing each case's result.
//
//	go test -tags cpython -timeout 30m ./test/cpython
//
// With -short it runs a quick subset. BERM_BIN names the berm to test, by
// default bin/berm. It needs Debian's libpython3.11-testsuite and iproute2.
//
// A case that fails on both sides is the host's business, and passes here. Every
// difference must be explained in container.txt or gvisor.txt.
package cpython
