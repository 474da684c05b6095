package wasm_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/host/tier/wasm"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
	"github.com/berm-sandbox/berm/internal/testutil/tiertest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func newTier(home string) tier.Tier { return wasm.New(home) }

func TestModules(t *testing.T) { tiertest.RunModules(t, newTier) }

func TestUnprivileged_ci(t *testing.T) {
	t.Parallel()
	tiertest.Tool(t)
	testenv.RerunUnprivileged(t, "^Test(Modules|Sealed)")
}

func start(t *testing.T, name, file string) *tiertest.Box {
	tt := tiertest.New(t, newTier)
	tt.Module = &sandbox.Module{Name: name, File: file}
	return tt.Start()
}

func TestSealedAgainstNativeCode(t *testing.T) {
	t.Parallel()
	b := start(t, "tool.wasm", tiertest.Tool(t))
	// A link does lead out of the folders that WASI is given, so only the jail stands behind it.
	b.Tool("link ../.. root ls root").Prints(".berm-module .berm-wasm dev etc home sys tmp usr\n")
	b.Tool("ls root/usr").Prints("\n")
	b.Tool("write root/proc/self/mem x").Fails("No such file")
	b.Tool("mkdir a move a b").Prints("")
	b.Tool("move root/.berm-module root/other").Ends(sandbox.Exited, 1)

	testenv.Check(t, b.WriteFile(t.Context(), "small", strings.NewReader(build(function("_start"))), 0o644))
	b.Run(sandbox.Command{Args: []string{"small"}}).Prints("")
	_, err := b.CopyIn(t.Context(), testenv.Bin()+"/berm", "native")
	testenv.Check(t, err)
	for _, name := range []string{"./native", "/.berm-wasm"} {
		b.Run(sandbox.Command{Args: []string{name, "--version"}}).Ends(sandbox.Exited, 126).Fails("not a WebAssembly module")
	}
}

func section(id byte, content string) string {
	return string([]byte{id, byte(len(content))}) + content
}

func text(s string) string { return string([]byte{byte(len(s))}) + s }

// build makes a module that has one type, of a function with no arguments or results.
func build(sections ...string) string {
	return "\x00asm\x01\x00\x00\x00" + section(1, "\x01\x60\x00\x00") + strings.Join(sections, "")
}

func imports(from, name string) string { return section(2, "\x01"+text(from)+text(name)+"\x00\x00") }

// function defines an empty one, and exports the module's first.
func function(export string) string {
	return section(3, "\x01\x00") + section(7, "\x01"+text(export)+"\x00\x00") + section(10, "\x01\x02\x00\x0b")
}

func TestWhatWASILacksIsExplained(t *testing.T) {
	t.Parallel()
	good := build(function("_start"))
	for _, c := range []struct{ module, why string }{
		{good, ""},
		{build(imports("env", "fork\x1b[2J"), function("_start")), `needs env.fork\x1b[2J, which WASI preview 1 doesn't have.`},
		{build(imports("wasi_snapshot_preview1", "sock_open"), function("_start")), "that is for the network"},
		{build(imports("gojs", "debug"), function("_start")), "GOOS=js"},
		{build(section(5, "\x01\x03\x01\x01")), "needs threads"},
		{build(function("add")), "no _start"},
		{"\x00asm\x0d\x00\x01\x00", "is a component"},
		{"(module)\n", "text format"},
		{"", "not a WebAssembly module"},
		{good[:len(good)-2], "is damaged"},
	} {
		file := t.TempDir() + "/p.wasm"
		testenv.Write(t, file, c.module)
		o := start(t, "p.wasm", file).Run(sandbox.Command{Args: []string{"p.wasm"}})
		if c.why == "" {
			o.Prints("")
		} else {
			o.Ends(sandbox.Exited, 126).Fails(c.why)
		}
	}
}

func TestCompiledCodeIsKeptAndCanBeDoneWithout_ci(t *testing.T) {
	t.Parallel()
	tt := tiertest.New(t, newTier)
	file := t.TempDir() + "/p.wasm"
	testenv.Write(t, file, testenv.Read(t, tiertest.Tool(t)))
	tt.Module = &sandbox.Module{Name: "tool.wasm", File: file}
	tt.Start().Tool("print first").Prints("first")
	entries := func() []string {
		found, _ := filepath.Glob(tt.Home() + "/cache/wasm/*/cache/*/*")
		return found
	}
	code := entries()
	if len(code) != 1 {
		t.Fatalf("the cache has %q", code)
	}
	// With the module itself gone from the cache, only the kept code can run.
	source := filepath.Join(code[0], "../../../module.wasm")
	testenv.Check(t, os.Rename(source, source+".away"))
	testenv.Write(t, source, "")
	tt.Start().Tool("print kept").Prints("kept")
	testenv.Check(t, os.Rename(source+".away", source))
	testenv.Check(t, os.Remove(code[0]))
	tt.Start().Tool("print again").Prints("again")

	testenv.Write(t, file, build(function("_start")))
	if tt.Start().Tool("print changed").Prints(""); len(entries()) != 1 {
		t.Errorf("the cache has %q", entries())
	}
}

func TestRuby_slow(t *testing.T) {
	t.Parallel()
	file := os.Getenv("BERM_TEST_RUBY")
	if file == "" {
		t.Skip("BERM_TEST_RUBY doesn't name ruby+stdlib.wasm, from npm's @ruby/3.4-wasm-wasi; make test-all fetches it")
	}
	tt := tiertest.New(t, newTier)
	tt.Module, tt.Limits.Memory = &sandbox.Module{Name: "ruby.wasm", File: file}, 400<<20
	b := tt.Start()
	ruby := func(stdin string, args ...string) tiertest.Outcome {
		return b.Run(sandbox.Command{Args: append([]string{"ruby.wasm"}, args...), Stdin: strings.NewReader(stdin)})
	}
	testenv.Check(t, b.WriteFile(t.Context(), "sum.rb", strings.NewReader(`require "json"
at_exit { puts "bye" }
File.write(ARGV[0], {sum: STDIN.readlines.sum(&:to_i), main: __FILE__ == $0}.to_json)`), 0o644))
	ruby("1\n2\n39\n", "sum.rb", "out.json").Prints("bye\n")
	var out strings.Builder
	if err := b.ReadFile(t.Context(), "out.json", &out); err != nil || out.String() != `{"sum":42,"main":true}` {
		t.Errorf("the file is %q, %v", out.String(), err)
	}
	ruby("puts 'é'.upcase", "-").Prints("É\n")
	ruby("", "-e", "exit ARGV[0].to_i", "7").Ends(sandbox.Exited, 7)
	ruby("", "-e", "raise 'boo'").Ends(sandbox.Exited, 1).Fails("boo (RuntimeError)")
	ruby("", "-e", "fork").Fails("unimplemented")
	ruby("", "-e", `require "/bundle/setup"; require "js"; JS.global`).Ends(sandbox.Exited, 134).Fails("called JavaScript")
	ruby("", "-e", fmt.Sprintf(`"x" * %d`, 600<<20)).Ends(sandbox.Memory, 137)
}
