package kernel

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/image"
)

// modules gathers them into files. A package has no modules.dep, so each is asked what it needs.
type modules struct {
	release string
	files   map[string][]byte
	// trim says that the kernel takes a module that has lost its signature.
	trim bool

	paths map[string]string // by name
	needs map[string][]string
}

func moduleName(file string) string {
	name, _, _ := strings.Cut(path.Base(file), ".ko")
	return strings.ReplaceAll(name, "-", "_")
}

func (m *modules) gather(dir string) (map[string][]string, error) {
	m.paths, m.needs = map[string]string{}, map[string][]string{}
	if err := fs.WalkDir(os.DirFS(dir), ".", func(name string, e fs.DirEntry, err error) error {
		if err == nil && e.Type().IsRegular() && strings.Contains(e.Name(), ".ko") {
			m.paths[moduleName(name)] = dir + "/" + name
		}
		return err
	}); err != nil {
		return nil, fmt.Errorf("reading the modules in %s: %w", dir, err)
	}
	builtIn, _ := os.ReadFile(dir + "/modules.builtin")
	for _, file := range strings.Fields(string(builtIn)) {
		m.needs[moduleName(file)] = nil
	}
	drivers := map[string][]string{}
	for _, name := range image.Drivers {
		if _, known := m.needs[name]; !known && m.paths[name] == "" && (name == image.SerialDriver || name == image.VsockDriver) {
			continue // the other monitor may do
		}
		files, err := m.load(name)
		if err != nil {
			return nil, err
		}
		drivers[name] = files
	}
	return drivers, nil
}

// load returns the files for a module, with its own last.
func (m *modules) load(name string) (files []string, err error) {
	if files, known := m.needs[name]; known {
		return files, nil
	} else if m.paths[name] == "" {
		return nil, errhint.With(fmt.Errorf("Linux %s has no %s, as a module or built in", m.release, name), //nolint:staticcheck // a name
			"If its modules are in another package or folder, name that with --modules.")
	}
	m.needs[name] = nil // ends a cycle
	content, err := read(m.paths[name])
	if err == nil {
		content, err = unpack(content)
	}
	var f *elf.File
	if err == nil {
		f, err = elf.NewFile(bytes.NewReader(content))
	}
	if err != nil {
		return nil, fmt.Errorf("can't use %s: %w", m.paths[name], err)
	}
	if built, _, _ := strings.Cut(field(f, "vermagic"), " "); built != m.release {
		return nil, fmt.Errorf("%s is for Linux %q, and the kernel is %s", m.paths[name], built, m.release)
	}
	needs := strings.Split(field(f, "depends"), ",")
	if name == "ext4" && m.paths["crc32c_generic"] != "" { // it asks for this only when it mounts
		needs = append(needs, "crc32c_generic")
	}
	for _, need := range slices.DeleteFunc(needs, func(s string) bool { return s == "" }) {
		first, err := m.load(moduleName(need))
		if err != nil {
			return nil, err
		}
		files = append(files, first...)
	}
	if m.trim {
		content = trimmed(content)
	}
	m.files[name+".ko"], m.needs[name] = content, append(files, name+".ko")
	return m.needs[name], nil
}

func field(f *elf.File, key string) string {
	var info []byte
	if section := f.Section(".modinfo"); section != nil {
		info, _ = section.Data()
	}
	for entry := range strings.SplitSeq(string(info), "\x00") {
		if value, ok := strings.CutPrefix(entry, key+"="); ok {
			return value
		}
	}
	return ""
}

// trimmed cuts off a module's signature, which the kernel would check at every boot,
// and hides its type information, for which it would first parse all of its own.
func trimmed(content []byte) []byte {
	const trailer, infoSize = "~Module signature appended~\n", 12
	if rest, signed := bytes.CutSuffix(content, []byte(trailer)); signed && len(rest) > infoSize {
		content = rest[:max(0, len(rest)-infoSize-int(binary.BigEndian.Uint32(rest[len(rest)-4:])))]
	}
	if at := bytes.LastIndex(content, []byte("\x00.BTF\x00")); at >= 0 { // the sections' names come last
		content[at+2] = 'b'
	}
	return content
}
