package termsafe

import "testing"

func TestEscaping(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ got, want string }{
		{Line("naïve € 数"), "naïve € 数"},
		{Line("a\x1b[2Jb\nc\r"), `a\x1b[2Jb\nc\r`},
		{Line("\xff\u009b\u202e"), `\xff\u009b\u202e`},
		{Text("a\n\tb\x07"), "a\n\tb\\a"},
		{Command([]string{"sh", "-c", "echo 'hi'\n", ""}), `sh -c 'echo '\''hi'\''\n' ''`},
	} {
		if c.got != c.want {
			t.Errorf("got %q, want %q", c.got, c.want)
		}
	}
}
