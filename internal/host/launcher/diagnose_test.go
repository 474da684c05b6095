package launcher

import (
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/berm-sandbox/berm/internal/base/termsafe"
)

func TestRemedies(t *testing.T) {
	t.Parallel()
	const apparmor = "proc/sys/kernel/apparmor_restrict_unprivileged_userns"
	for _, c := range []struct {
		file, value string
		root        bool
		want        string
	}{
		{apparmor, "1", false, `'profile berm "/opt/it'\''s/berm" flags=(unconfined) {' '  userns,' '}' | sudo tee /etc/apparmor.d/berm`},
		{apparmor, "1", true, ""},
		{apparmor, "0", false, ""},
		{"proc/sys/user/max_user_namespaces", "0", true, "sysctl -w user.max_user_namespaces="},
		{"proc/sys/kernel/unprivileged_userns_clone", "0", false, "sysctl -w kernel.unprivileged_userns_clone=1"},
		{".dockerenv", "", true, "--security-opt seccomp=unconfined"},
	} {
		got := strings.Join(remedies(fstest.MapFS{c.file: {Data: []byte(c.value + "\n")}}, "/opt/it's/berm", c.root), "\n")
		if !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("with %s at %q, the remedy is %q", c.file, c.value, got)
		}
	}
}

func TestThePackagedProfileIsTheRemedys(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile("../../../packaging/berm.apparmor")
	if err != nil {
		t.Fatal(err)
	}
	lines := strings.Split(strings.TrimSpace(strings.ReplaceAll(string(text), "@PREFIX@", "/usr")), "\n")[1:] // after its comment
	host := fstest.MapFS{"proc/sys/kernel/apparmor_restrict_unprivileged_userns": {Data: []byte("1")}}
	want := termsafe.Command(append([]string{"printf", `%s\n`}, lines...)) + " |"
	if got := remedies(host, "/usr/libexec/berm/berm", false)[0]; !strings.Contains(got, want) {
		t.Errorf("the remedy is %q, and the package's profile %q", got, lines)
	}
}
