package tier

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// GuestRemedy is what to do when [FindGuest] fails.
const GuestRemedy = "`make build` puts berm-guest beside berm. Keep the two together, put it on PATH, or name it in BERM_GUEST."

// FindGuest returns the absolute path of berm-guest.
func FindGuest() (string, error) {
	const name = "berm-guest"
	if given := os.Getenv("BERM_GUEST"); given != "" {
		abs, err := filepath.Abs(given)
		if err == nil {
			abs, err = exec.LookPath(abs)
		}
		if err != nil {
			return "", fmt.Errorf("BERM_GUEST names %q, which is not a program", given)
		}
		return abs, nil
	}
	if self, err := os.Executable(); err == nil {
		if found, err := exec.LookPath(filepath.Join(filepath.Dir(self), name)); err == nil {
			return found, nil
		}
	}
	if found, err := exec.LookPath(name); err == nil {
		return found, nil
	}
	return "", errors.New(name + " was not found")
}
