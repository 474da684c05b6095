package interpreter

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/berm-sandbox/berm/internal/api/command"
)

var (
	//go:embed kernel.py
	pythonKernel string
	//go:embed kernel.cjs
	nodeKernel string
	//go:embed kernel.sh
	bashKernel string
)

// A language's kernel comes in the variable BERM_KERNEL, which command runs and unsets.
type language struct {
	name    string
	aliases []string
	source  string
	command []string
}

var languages = []language{
	{"python", []string{"py", "python3"}, pythonKernel,
		[]string{"python3", "-c", `import os; exec(compile(os.environ.pop("BERM_KERNEL"), "<berm>", "exec"))`}},
	{"javascript", []string{"js", "node"}, nodeKernel,
		[]string{"node", "-e", `{ const kernel = process.env.BERM_KERNEL; delete process.env.BERM_KERNEL; eval(kernel); }`}},
	{"bash", []string{"sh", "shell"}, bashKernel,
		[]string{"bash", "-c", `eval "unset BERM_KERNEL; $BERM_KERNEL"`}},
}

func findLanguage(name string) (language, error) {
	wanted := cmp.Or(strings.ToLower(strings.TrimSpace(name)), "python")
	for _, l := range languages {
		if l.name == wanted || slices.Contains(l.aliases, wanted) {
			return l, nil
		}
	}
	return language{}, invalid("berm has no interpreter for %.40q: it runs python, javascript and bash", name)
}

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// encode returns what the kernel is sent, and the variables as NAME=VALUE.
func (l language) encode(r Request) (request []byte, env []string, err error) {
	var assignments strings.Builder
	for _, name := range slices.Sorted(maps.Keys(r.Env)) {
		value := r.Env[name]
		if !variableName.MatchString(name) || strings.ContainsRune(value, 0) {
			return nil, nil, invalid("%.100q can't be a variable's name, or its value holds a NUL byte", name)
		}
		if err := command.CheckVariable(name, value); err != nil {
			return nil, nil, invalid("%v", err)
		}
		env = append(env, name+"="+value)
		assignments.WriteString(assignment(name, value) + " ")
	}
	code := strings.TrimPrefix(r.Code, "\ufeff")
	if l.name != "bash" {
		request, err = json.Marshal(map[string]any{"code": code, "env": r.Env})
		return append(request, '\n'), env, err
	}
	if strings.ContainsRune(code, 0) {
		return nil, nil, invalid("bash can't run code that holds a NUL byte")
	}
	return []byte(assignments.String() + "\x00" + strings.ReplaceAll(code, "\r\n", "\n") + "\x00"), env, nil
}

func assignment(name, value string) string {
	return name + "='" + strings.ReplaceAll(value, "'", `'\''`) + "'"
}
