package base

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/base/termsafe"
)

const kernelPackage = "linux-image-cloud-amd64"

// DownloadKernel returns the package of Debian's cloud kernel, which apt has checked and
// put in a new folder. It neither reads nor changes the host's lists of packages.
func (r Recipe) DownloadKernel(ctx context.Context, dir string, progress io.Writer) (string, error) {
	const elsewhere = "Or name a kernel, or its .deb: berm setup microvm --kernel FILE"
	if _, err := exec.LookPath("apt-get"); err != nil {
		return "", errhint.With(errors.New("Debian's kernel is fetched by apt-get, which was not found"), elsewhere) //nolint:staticcheck // a name
	}
	if err := r.checkSource(elsewhere); err != nil {
		return "", err
	}
	sources := r.sources()
	if r.Mirror != "" {
		sources = []string{fmt.Sprintf("deb %s %s main", r.Mirror, r.suite())}
	}
	list := strings.ReplaceAll(strings.Join(sources, "\n"), "deb ", "deb [arch=amd64 signed-by="+keyring+"] ")
	// The last clears the host's hooks, which expect its own lists.
	settings := `#clear APT::Update::Pre-Invoke; #clear APT::Update::Post-Invoke; #clear APT::Update::Post-Invoke-Success;`
	if err := errors.Join(os.MkdirAll(dir+"/lists/partial", 0o700), os.WriteFile(dir+"/sources.list", []byte(list+"\n"), 0o600),
		os.WriteFile(dir+"/apt.conf", []byte(strings.ReplaceAll(settings, "; ", ";\n")+"\n"), 0o600)); err != nil {
		return "", err
	}
	apt := func(program string, args ...string) (string, error) {
		cmd := exec.CommandContext(ctx, program, "-qq", "-c", dir+"/apt.conf")
		for _, option := range []string{"Dir::State::lists=" + dir + "/lists", "Dir::State::status=/dev/null", "Dir::Cache=" + dir, "Dir::Cache::srcpkgcache=",
			"Dir::Etc::sourcelist=" + dir + "/sources.list", "Dir::Etc::sourceparts=/dev/null", "Acquire::Languages=none", "APT::Update::Error-Mode=any"} {
			cmd.Args = append(cmd.Args, "-o", option)
		}
		var said strings.Builder
		cmd.Args, cmd.Dir, cmd.Stderr, cmd.Env = append(cmd.Args, args...), dir, &said, append(os.Environ(), "LC_ALL=C")
		out, err := cmd.Output()
		if err != nil {
			err = errhint.With(fmt.Errorf("%s %s failed: %s", program, args[0], termsafe.Text(strings.TrimSpace(said.String()))), elsewhere)
		}
		return string(out), err
	}

	fmt.Fprintf(progress, "berm: looking for the cloud kernel of Debian %s\n", r.suite())
	if _, err := apt("apt-get", "update"); err != nil {
		return "", err
	}
	depends, err := apt("apt-cache", "depends", kernelPackage)
	_, name, _ := strings.Cut(depends, "Depends: linux-image-")
	if name, _, _ = strings.Cut(name, "\n"); err != nil || name == "" {
		return "", errors.Join(errors.New(kernelPackage+" names no kernel"), err)
	}
	fmt.Fprintf(progress, "berm: downloading linux-image-%s\n", termsafe.Line(name))
	if _, err := apt("apt-get", "download", "linux-image-"+name); err != nil {
		return "", err
	}
	entries, err := os.ReadDir(dir)
	for _, e := range entries {
		if strings.HasSuffix(e.Name(), ".deb") {
			return filepath.Join(dir, e.Name()), nil
		}
	}
	return "", errors.Join(errors.New("apt-get downloaded no package"), err)
}
