package wasi

import (
	"context"
	"encoding/binary"
	"errors"
	"strings"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"
)

// The Ruby that npm has is a library, for JavaScript to call. This drives it as a
// command, so that it can run a script.
const (
	rubyInit = "ruby-init: func(args: list<string>) -> ()"
	rubyEval = "rb-eval-string-protect: func(str: string) -> tuple<handle<rb-abi-value>, s32>"
)

// rubyMain does what the ruby command would with ARGV: -e CODE, a script, or stdin.
const rubyMain = `
finally = []
Kernel.define_method(:at_exit) { |&block| finally.push(block).last }
attempt = lambda do |status, &work|
  work.call
  status
rescue SystemExit => e
  e.status
rescue Exception => e
  e.set_backtrace(e.backtrace&.take_while { |line| !line.start_with?("eval:") })
  STDERR.print e.full_message(highlight: false)
  1
end
status = attempt.call(0) do
  Dir.chdir(ENV["PWD"])
  lines = []
  while ARGV[0]&.start_with?("-e")
    line = ARGV.shift.delete_prefix("-e")
    lines << (line.empty? ? ARGV.shift : line)
  end
  ARGV.shift if ARGV[0] == "--"
  $0 = lines.empty? ? ARGV.shift || "-" : "-e"
  if !lines.empty? || $0 == "-"
    RubyVM::InstructionSequence.compile(lines.empty? ? STDIN.read : lines.join("\n"), $0).eval
  elsif ["-v", "--version"].include?($0)
    puts RUBY_DESCRIPTION
  elsif $0.start_with?("-")
    abort "ruby: only -e, -v and a script can be given, not #{$0}"
  else
    RubyVM::InstructionSequence.compile_file($0).eval
  end
end
status = attempt.call(status, &finally.pop) until finally.empty?
ObjectSpace.each_object(IO) { |io| io.flush rescue nil }
exit!(status)
`

func isRuby(m wazero.CompiledModule) bool {
	has := m.ExportedFunctions()
	return has["_start"] == nil && has[rubyInit] != nil && has[rubyEval] != nil && has["cabi_realloc"] != nil && m.ExportedMemories()["memory"] != nil
}

func (p *program) runRuby(ctx context.Context, config wazero.ModuleConfig, args []string) error {
	if err := p.standInForJavaScript(ctx); err != nil {
		return err
	}
	ruby, err := p.runtime.InstantiateModule(ctx, p.module, config.WithStartFunctions("_initialize"))
	if err != nil {
		return err
	}
	// put copies bytes in, and gives their address.
	put := func(data []byte) uint64 {
		var at []uint64
		if err == nil {
			at, err = ruby.ExportedFunction("cabi_realloc").Call(ctx, 0, 0, 4, uint64(len(data)))
		}
		if err == nil && (len(at) != 1 || !ruby.Memory().Write(uint32(at[0]), data)) {
			err = errors.New("its allocator is broken")
		}
		if err != nil {
			return 0
		}
		return at[0]
	}
	var list []byte
	words := append([]string{"ruby", "-EUTF-8", "-e_=0", "--"}, args[1:]...)
	for _, word := range words {
		list = binary.LittleEndian.AppendUint32(list, uint32(put([]byte(word+"\x00"))))
		list = binary.LittleEndian.AppendUint32(list, uint32(len(word)+1))
	}
	if at := put(list); err == nil {
		_, err = ruby.ExportedFunction(rubyInit).Call(ctx, at, uint64(len(words)))
	}
	if at := put([]byte(rubyMain + "\x00")); err == nil {
		_, err = ruby.ExportedFunction(rubyEval).Call(ctx, at, uint64(len(rubyMain)+1))
	}
	if err == nil { // rubyMain ends by exiting
		err = errors.New("it failed outside the script")
	}
	return err
}

// standInForJavaScript gives the module what it imports besides WASI. A handle to
// a Ruby value is the value itself, and a call to JavaScript stops the program.
func (p *program) standInForJavaScript(ctx context.Context) error {
	hosts := map[string]wazero.HostModuleBuilder{}
	for _, f := range p.module.ImportedFunctions() {
		from, name, _ := f.Import()
		if from == wasi_snapshot_preview1.ModuleName {
			continue
		}
		if hosts[from] == nil {
			hosts[from] = p.runtime.NewHostModuleBuilder(from)
		}
		call := func(context.Context, []uint64) {
			if !strings.HasPrefix(name, "resource_") {
				panic(errors.New("it called JavaScript, which WASI doesn't have"))
			}
		}
		hosts[from].NewFunctionBuilder().WithGoFunction(api.GoFunc(call), f.ParamTypes(), f.ResultTypes()).Export(name)
	}
	for _, host := range hosts {
		if _, err := host.Instantiate(ctx); err != nil {
			return err
		}
	}
	return nil
}
