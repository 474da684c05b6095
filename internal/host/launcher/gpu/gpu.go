// Package gpu finds a host's NVIDIA devices and their driver's files, by the specs of the Container
// Device Interface. It trusts those, which are the operator's, and runs none of their hooks.
package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"
	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/base/termsafe"
)

const (
	kind = "nvidia.com/gpu"
	// Dir is where a sandbox has the driver's files. An image's own paths may be links, or read-only.
	Dir = "/.berm-gpu"
	// Remedy is for a host on which [Find] fails.
	Remedy = "With NVIDIA's driver and container toolkit: sudo nvidia-ctk cdi generate --output /etc/cdi/nvidia.yaml"
)

// A GPU is what a sandbox must be given, to use one or several.
type GPU struct {
	Devices []Device
	// Files maps each path below [Dir] to the host's file.
	Files map[string]string
}

// A Device is a character device. Path is the sandbox's, and is directly in /dev.
type Device struct {
	Path, Host   string
	Major, Minor uint32
}

type spec struct {
	Kind    string `yaml:"kind"`
	Common  edits  `yaml:"containerEdits"`
	Devices []struct {
		Name string `yaml:"name"`
		Own  edits  `yaml:"containerEdits"`
	} `yaml:"devices"`
}

type edits struct {
	Nodes []struct {
		Path string `yaml:"path"`
		Host string `yaml:"hostPath"`
	} `yaml:"deviceNodes"`
	Mounts []struct {
		Host string `yaml:"hostPath"`
	} `yaml:"mounts"`
}

// Find returns the device that BERM_GPU names, or else "all".
func Find() (*GPU, error) {
	name := strings.TrimPrefix(cmp.Or(strings.TrimSpace(os.Getenv("BERM_GPU")), "all"), kind+"=")
	dirs := filepath.SplitList(cmp.Or(os.Getenv("BERM_CDI_DIRS"), "/etc/cdi:/var/run/cdi"))
	var others []string
	var damage error
	for _, dir := range slices.Backward(dirs) { // a later folder has priority
		entries, _ := os.ReadDir(dir) // most hosts have none
		for _, entry := range entries {
			s, err := read(filepath.Join(dir, entry.Name()))
			if damage = cmp.Or(damage, err); s.Kind != kind {
				continue
			}
			for _, d := range s.Devices {
				if d.Name == name {
					return gather(s.Common, d.Own)
				}
				others = append(others, d.Name)
			}
		}
	}
	if others != nil {
		return nil, fmt.Errorf("there is no GPU named %q; BERM_GPU can be one of %s", name, termsafe.Line(strings.Join(others, ", ")))
	}
	return nil, cmp.Or(damage, fmt.Errorf("no CDI spec in %s has an NVIDIA GPU", termsafe.Line(strings.Join(dirs, " or "))))
}

func read(name string) (s spec, _ error) {
	if ext := strings.ToLower(filepath.Ext(name)); ext != ".yaml" && ext != ".json" {
		return s, nil
	}
	text, err := os.ReadFile(name)
	if err == nil {
		err = yaml.Unmarshal([]byte(strings.NewReplacer("\ufeff", "", "\r\n", "\n").Replace(string(text))), &s)
	}
	if err != nil {
		why, _, _ := strings.Cut(err.Error(), "\n")
		return spec{}, fmt.Errorf("the CDI spec %s can't be read: %s", termsafe.Line(name), termsafe.Line(why))
	}
	return s, nil
}

// gather takes what computing needs. It leaves out displays' devices, firmware, and the sockets of the host's daemons.
func gather(all ...edits) (*GPU, error) {
	g, devices := &GPU{Files: map[string]string{}}, map[string]string{}
	for _, e := range all {
		for _, n := range e.Nodes {
			if dir, name := path.Split(n.Path); dir == "/dev/" && strings.HasPrefix(name, "nvidia") && name != "nvidia-modeset" {
				devices[n.Path] = cmp.Or(n.Host, n.Path)
			}
		}
		for _, m := range e.Mounts {
			if err := g.addFile(m.Host); err != nil {
				return nil, stale(err)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(devices)) {
		var info unix.Stat_t
		if err := unix.Stat(devices[name], &info); err != nil || info.Mode&unix.S_IFMT != unix.S_IFCHR {
			return nil, stale(fmt.Errorf("%s is not a device", devices[name]))
		}
		g.Devices = append(g.Devices, Device{name, devices[name], unix.Major(info.Rdev), unix.Minor(info.Rdev)})
	}
	if g.Devices == nil {
		return nil, errors.New("the GPU's CDI spec lists no device")
	}
	return g, nil
}

func stale(why error) error {
	return fmt.Errorf("the GPU's CDI spec is out of date (%s)", termsafe.Line(why.Error()))
}

// addFile gives a library each name that it has on the host, which ldconfig would else have to make.
func (g *GPU) addFile(host string) error {
	dir, name := filepath.Split(host)
	library := strings.Contains(name, ".so")
	if !library && filepath.Base(dir) != "bin" {
		return nil
	}
	file, err := os.Stat(host)
	if err != nil || !file.Mode().IsRegular() {
		return err
	} else if !library {
		g.Files[Dir+"/bin/"+name] = host
		return nil
	}
	stem, _, _ := strings.Cut(name, ".so")
	entries, err := os.ReadDir(dir)
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), stem+".so") {
			if other, err := os.Stat(dir + e.Name()); err == nil && os.SameFile(file, other) {
				g.Files[Dir+"/lib/"+e.Name()] = host
			}
		}
	}
	return err
}

// Environ returns variables with the driver's folders added to the search paths.
func Environ(env []string) []string {
	libraries := "LD_LIBRARY_PATH=" + Dir + "/lib"
	var made []string
	for _, variable := range env {
		switch name, value, _ := strings.Cut(variable, "="); {
		case name == "PATH":
			made = append(made, variable+":"+Dir+"/bin")
		case name != "LD_LIBRARY_PATH":
			made = append(made, variable)
		case value != "":
			libraries += ":" + value
		}
	}
	return append(made, libraries)
}
