package hostcopy

import "os"

const openFolder = os.O_RDONLY

// writable can't tell without writing, so the copy itself finds out.
func writable(string) error { return nil }
