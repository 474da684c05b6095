//go:build cpython

package cpython

import "regexp"

// slowModules are left out by -short. The slowest start first, so that the
// others run while those sleep.
var slowModules = []string{
	"test_multiprocessing_fork",
	"test_signal",
	"test_subprocess",
	"test_socket",
	"test_io",
	"test_selectors",
	"test_threading",
	"test_poll",
	"test_eintr",
	"test_queue",
	"test_threadsignals",
	"test_fork1",
	"test_wait3",
	"test_wait4",
	"test_file_eintr",
	"test_pathlib",
}

var quickModules = []string{
	"test_os",
	"test_posix",
	"test_select",
	"test_time",
	"test_shutil",
	"test_tempfile",
	"test_epoll",
	"test_fcntl",
	"test_fileio",
	"test_glob",
	"test_grp",
	"test_mmap",
	"test_openpty",
	"test_popen",
	"test_posixpath",
	"test_pty",
	"test_pwd",
	"test_resource",
	"test_stat",
	"test_thread",
}

// excluded cases run on neither side.
var excluded = []string{
	// These could reach beyond the loopback device. A network namespace doesn't
	// confine vsock, nor every bus.
	"*VSOCK*",
	"test.test_socket.*CAN*",
	"test.test_socket.ISOTP*",
	"test.test_socket.J1939*",
	"test.test_socket.*RDS*",
	"test.test_socket.*TIPC*",
	"test.test_socket.*QIPCRTR*",
	"test.test_socket.*Bluetooth*",

	// These may ask the host's name server.
	"test.test_socket.GeneralModuleTests.testHostnameRes",
	"test.test_socket.GeneralModuleTests.testSockName",
	"test.test_socket.GeneralModuleTests.test_getfqdn_filter_localhost",
	"test.test_socket.GeneralModuleTests.test_host_resolution_bad_address",
	"test.test_socket.GeneralModuleTests.test_idna",

	// Now and then this hangs, with the pool and a worker both waiting on a pipe,
	// and takes the module's other results with it.
	"*TestPool.test_terminate",
}

// forbidden is checked against the list of cases before any runs, in case
// another version of Python names them differently or ignores the patterns.
var forbidden = regexp.MustCompile(`(?i:vsock|isotp|j1939|tipc|qipcrtr|bluetooth)|test_socket\..*(CAN|RDS)`)

// regrtest is the command line for a module. It enables no resources, so the
// cases that want the internet skip themselves.
func regrtest(module string, flags ...string) []string {
	args := append([]string{python, "-m", "test"}, flags...)
	for _, pattern := range excluded {
		args = append(args, "--ignore", pattern)
	}
	return append(args, module)
}
