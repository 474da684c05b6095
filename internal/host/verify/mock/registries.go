package mock

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
)

// registries serves one package, named greeting, to each of pip, npm and apt. Nothing
// here can fail, as it writes to memory.
func registries(mux *http.ServeMux) {
	serve := func(path, kind string, content func(host string) string) {
		mux.HandleFunc("GET "+path, func(rw http.ResponseWriter, r *http.Request) {
			rw.Header().Set("Content-Type", kind)
			_, _ = io.WriteString(rw, content(r.Host))
		})
	}
	const binary, wheel = "application/octet-stream", "/packages/greeting-1.0-py3-none-any.whl"
	serve("/simple/greeting/", "text/html", func(host string) string {
		if host == "pypi.org" {
			host = "files.pythonhosted.org"
		}
		return fmt.Sprintf(`<!DOCTYPE html><a href="https://%s%s">greeting-1.0-py3-none-any.whl</a>`, host, wheel)
	})
	serve(wheel, binary, func(string) string {
		var b bytes.Buffer
		z := zip.NewWriter(&b)
		for name, text := range map[string]string{
			"greeting.py":                     "print('hello from pip')\n",
			"greeting-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
			"greeting-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
			"greeting-1.0.dist-info/RECORD":   "",
		} {
			f, _ := z.Create(name)
			_, _ = io.WriteString(f, text)
		}
		z.Close()
		return b.String()
	})

	const manifest = `"name": "greeting", "version": "1.0.0"`
	serve("/greeting", "application/json", func(host string) string {
		return fmt.Sprintf(`{"name": "greeting", "dist-tags": {"latest": "1.0.0"},
			"versions": {"1.0.0": {%s, "dist": {"tarball": "https://%s/greeting/-/greeting-1.0.0.tgz"}}}}`, manifest, host)
	})
	serve("/greeting/-/greeting-1.0.0.tgz", binary, func(string) string {
		var b bytes.Buffer
		z := gzip.NewWriter(&b)
		t := tar.NewWriter(z)
		for name, text := range map[string]string{"package/package.json": "{" + manifest + "}", "package/index.js": "console.log('hello from npm')\n"} {
			_ = t.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(text))})
			_, _ = io.WriteString(t, text)
		}
		t.Close()
		z.Close()
		return b.String()
	})

	mux.Handle("GET /debian/", http.NotFoundHandler())
	serve("/debian/Packages", binary, func(string) string {
		return "Package: greeting\nVersion: 1.0\nArchitecture: all\nFilename: greeting.deb\nSize: 1\nDescription: hello from apt\n"
	})
}

// git serves /git/project.git, which has one commit at first, and takes pushes.
func (w *World) git(rw http.ResponseWriter, r *http.Request) {
	const create = `test -d project.git && exit
		git init -q -b main work && echo 'hello from git' >work/README && git -C work add README &&
		git -C work -c user.name=mock -c user.email=mock@example.invalid commit -qm 'Say hello' && git clone -q --bare work project.git`
	program, err := exec.LookPath("git")
	if err == nil {
		w.mu.Lock()
		cmd := exec.CommandContext(r.Context(), "sh", "-c", create)
		cmd.Dir, cmd.Env = w.dir, []string{"PATH=" + os.Getenv("PATH")}
		err = cmd.Run()
		w.mu.Unlock()
	}
	body, readErr := io.ReadAll(r.Body) // CGI wants a length
	if err != nil || readErr != nil {
		http.Error(rw, fmt.Sprint(err, readErr), http.StatusInternalServerError)
		return
	}
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	(&cgi.Handler{Path: program, Args: []string{"http-backend"}, Root: "/git", Dir: w.dir,
		Env: []string{"GIT_PROJECT_ROOT=" + w.dir, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=mock"}}).ServeHTTP(rw, r)
}
