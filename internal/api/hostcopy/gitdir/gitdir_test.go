package gitdir

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// TestMain hides the user's git settings.
func TestMain(m *testing.M) {
	_, _ = os.Setenv("HOME", "/nonexistent"), os.Unsetenv("XDG_CONFIG_HOME")
	m.Run()
}

// project returns a new repository.
func project(t *testing.T, initFlags ...string) string {
	testenv.Need(t, "git")
	dir := t.TempDir()
	git(t, dir, "", append([]string{"init", "-q"}, initFlags...)...)
	return dir
}

func git(t *testing.T, dir, stdin string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "git", append([]string{"-c", "user.name=a", "-c", "user.email=a@b.test"}, args...)...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stdin, cmd.Stderr = dir, strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil && stderr.Len() > 0 {
		t.Fatalf("git %q: %v: %s", args, err, &stderr)
	}
	return string(out)
}

func pick(random *rand.Rand, most int, from ...string) (s string) {
	for range 1 + random.IntN(most) {
		s += from[random.IntN(len(from))]
	}
	return s
}

func TestIgnoredAgreesWithGit(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	dir, random := project(t), rand.New(rand.NewPCG(1, 2))
	var files []string
	for _, folder := range []string{"", "a/", "a/b/", "b/", "b/a/a/"} {
		for _, name := range []string{".env", "x.env", "ab", "x ", "#x", "!x", "1"} {
			files = append(files, folder+name)
			testenv.Write(t, filepath.Join(dir, folder+name), "")
		}
	}
	git(t, dir, "", "add", "a/.env")
	ignored := 0
	for range 150 {
		for _, file := range []string{dir + "/.gitignore", dir + "/a/.gitignore", dir + "/.git/info/exclude", os.Getenv("HOME") + "/.config/git/ignore"} {
			text, end := pick(random, 1, "", "", byteOrderMark), pick(random, 1, "\n", "\r\n")
			for range random.IntN(4) {
				text += pick(random, 1, "", "", "", "!", "/", "**/", `\`) +
					pick(random, 2, "a", "b", "a/", "b/", "*", "?", ".env", "x", "[a-b]", "[!a]", "[[:digit:]]", "#x", "[", "a/**/") + pick(random, 1, "", "", "", "/", "/**", " ", `\ `) + end
			}
			testenv.Write(t, file, text)
		}
		want := strings.Split(git(t, dir, strings.Join(files, "\x00"), "check-ignore", "-z", "--stdin"), "\x00")
		ignored += len(want) - 1
		ig := NewIgnorer(dir)
		for _, name := range files {
			if got := ig.Ignored(filepath.Join(dir, name)); got != slices.Contains(want, name) {
				t.Fatalf("%q is ignored: %v, but git says %q", name, got, git(t, dir, "", "check-ignore", "-vn", name))
			}
		}
	}
	if ignored < 500 {
		t.Errorf("only %d files were ignored, which shows little", ignored)
	}
}

func TestConfigAgreesWithGit(t *testing.T) {
	t.Parallel()
	dir, random := project(t), rand.New(rand.NewPCG(3, 4))
	list := func(text []byte) (string, error) {
		cmd := exec.CommandContext(t.Context(), "git", "config", "-z", "--list", "--file", dir+"/sample")
		testenv.Write(t, dir+"/sample", string(text))
		out, err := cmd.Output()
		return string(out), err
	}
	valid := 0
	for range 250 {
		text, end := pick(random, 1, "", byteOrderMark), pick(random, 1, "\n", "\r\n")
		for range 1 + random.IntN(2) {
			text += pick(random, 1, "[core]", "[Remote \"Or\\\"ig in\"]", "[branch.Main]", "[a.b \"c\"]") + pick(random, 1, end, " ", " # note"+end) +
				pick(random, 1, "url", "\tHooksPath ", "a-1") + "=" + pick(random, 5, "x", "y z", " ", `"`, `" q;"`, `\n`, `\\`, `\`+end, "#c", "[b]", "é") + end
		}
		want, gitErr := list([]byte(text))
		settings, err := ParseConfig([]byte(text))
		if (err == nil) != (gitErr == nil) {
			t.Fatalf("%q gives %v, and in git %v", text, err, gitErr)
		} else if err != nil {
			continue
		}
		valid++
		got := ""
		for _, s := range settings {
			got += s.Name() + "\n" + s.Value + "\x00"
		}
		if again, _ := list(FormatConfig(settings)); got != want || again != want {
			t.Fatalf("%q gives %q, and written again %q, but git says %q", text, got, again, want)
		}
	}
	if valid < 100 {
		t.Errorf("only %d samples were valid, which shows little", valid)
	}
}

func FuzzConfig(f *testing.F) {
	f.Add([]byte("\ufeff[core]\r\n\tbare\n[remote \"a\\\"b\"] url = \"x\\n[core]\" \\\n y ; z\n"))
	f.Add([]byte("[a.b \"c\"]\nk=\"\r\"\n[d"))
	f.Fuzz(func(t *testing.T, data []byte) {
		settings, _ := ParseConfig(data)
		if again, err := ParseConfig(FormatConfig(settings)); err != nil || !slices.Equal(again, settings) {
			t.Errorf("%q became %q, %v", settings, again, err)
		}
	})
}

func TestOnlyHarmlessSettingsPass(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]bool{
		`[remote "origin"] url = https://github.com/acme/app.git`: true,
		`[remote "origin"] url = git@github.com:acme/app.git`:     true,
		`[branch "main"] remote = origin`:                         true,
		`[user] name = A. N. Other`:                               true,
		`[remote "origin"] url = ext::true`:                       false,
		`[remote "origin"] url = helper://host/x`:                 false,
		`[remote "origin"] url = ssh://-option/x`:                 false,
		`[remote "origin"] url = ../other`:                        false,
		`[remote "origin"] uploadpack = true`:                     false,
		`[remote "origin"] promisor = true`:                       false,
		`[remote "--option"] url = https://host.test/x`:           false,
		`[branch "main"] remote = ext::true`:                      false,
		`[submodule "s"] update = !true`:                          false,
		`[CORE] FSMonitor = true`:                                 false,
		`[core] worktree = /`:                                     false,
		`[extensions] worktreeConfig = true`:                      false,
		`[some] futureSetting = true`:                             false,
	} {
		if settings, err := ParseConfig([]byte(text)); err != nil || settings[0].Harmless() != want {
			t.Errorf("%s: harmless is not %v (%v)", text, want, err)
		}
	}
}

func TestCredentialsLeaveTheSettings(t *testing.T) {
	t.Parallel()
	plain := "# mine\n[remote \"o\"]\n\turl = ssh://git@host.test/a\n[credential]\n\thelper = store\n"
	if got, found, err := WithoutCredentials([]byte(plain)); string(got) != plain || found != nil || err != nil {
		t.Errorf("with none: %q, %q, %v", got, found, err)
	}
	for _, secret := range []string{
		"[remote \"a\"]\nurl = https://CANARY@host.test/a", "[remote \"a\"]\npushurl = \"https://me:CAN@ARY@host.test/a\"", "[remote \"a\"]\nurl = ftp://me:CANARY@host.test/a",
		"[url \"https://x:CANARY@host.test/\"]\ninsteadOf = gh:", "[http \"https://host.test/\"]\nextraHeader = AUTHORIZATION: basic CANARY", "[http]\nproxy = me:CANARY@proxy.test:80",
		"[credential]\nhelper = \"!echo password=CANARY\"", "[github]\ntoken = CANARY", "[sendemail]\nsmtpPass = CANARY", "# url = https://CANARY@host.test/a",
	} {
		got, found, err := WithoutCredentials([]byte(plain + secret))
		if all := string(got) + strings.Join(found, ""); err != nil || found == nil || strings.Contains(all, "ARY") || !strings.Contains(all, "ssh://git@host.test/a") {
			t.Errorf("%q gives %q, %q, %v", secret, got, found, err)
		}
	}
}

func hideNothing(string) bool { return false }

func TestAnIndexIsReadAndCleaned(t *testing.T) {
	t.Parallel()
	for format, size := range map[string]int{"sha1": 20, "sha256": 32} {
		for _, version := range []string{"2", "3", "4"} {
			dir := project(t, "--object-format="+format)
			names := []string{"a", "abcd/hooks/x", "abcd/" + strings.Repeat("long", 50), "z"}
			for _, name := range names {
				testenv.Write(t, filepath.Join(dir, name), name)
			}
			git(t, dir, "", "add", "a", "abcd")
			git(t, dir, "", "commit", "-qm", "one")
			git(t, dir, "", "add", map[bool]string{true: "--", false: "--intent-to-add"}[version == "2"], "z")
			git(t, dir, "", "update-index", "--index-version", version)
			want, data := git(t, dir, "", "status", "--short"), []byte(testenv.Read(t, dir+"/.git/index"))
			if index, err := ParseIndex(data, size); err != nil || !slices.Equal(slices.Sorted(maps.Keys(index.Objects)), names) || !index.Holds("a", []byte("a")) || index.Holds("a", nil) {
				t.Fatalf("%s, version %s: %v, %v", format, version, index, err)
			}
			clean, err := CleanIndex(data, size, hideNothing)
			testenv.Check(t, err)
			testenv.Write(t, dir+"/.git/index", string(clean))
			if got := git(t, dir, "", "fsck", "--no-dangling") + git(t, dir, "", "status", "--short"); got != want {
				t.Errorf("%s, version %s: the status was %q, and is %q", format, version, want, got)
			}
			if version != "4" {
				_, err = CleanIndex(bytes.ReplaceAll(data, []byte("abcd/hooks"), []byte(".GIT/hooks")), size, hideNothing)
				testenv.Refused(t, err, "outside the working tree")
			}
		}
	}
}

func FuzzIndex(f *testing.F) {
	entry := strings.Repeat("\x00", 61) + "\x01"
	f.Add([]byte("DIRC\x00\x00\x00\x02\x00\x00\x00\x01" + entry + "a\x00REUC\x00\x00\x00\x00" + strings.Repeat("h", 20)))
	f.Add([]byte("DIRC\x00\x00\x00\x04\x00\x00\x00\x02" + entry + "\x00a\x00" + entry + "\x01b\x00" + strings.Repeat("h", 20)))
	f.Fuzz(func(t *testing.T, data []byte) {
		if clean, err := CleanIndex(data, 20, hideNothing); err == nil {
			before, _ := ParseIndex(data, 20)
			if after, err := ParseIndex(clean, 20); err != nil || after.digest != before.digest {
				t.Errorf("%v became %v, %v", before, after, err)
			}
		}
	})
}
