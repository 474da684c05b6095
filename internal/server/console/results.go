package console

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// readable turns a snippet's results, which are lines of JSON, into their text or traceback.
// Their other forms, such as HTML or a picture, are only named. Any other line stays as it is.
func readable(results string) string {
	var out strings.Builder
	for line := range strings.Lines(results) {
		var fields map[string]any
		_ = json.Unmarshal([]byte(line), &fields) // it then has no type
		text := func(name string) string { s, _ := fields[name].(string); return s }
		switch text("type") {
		case "error":
			line = cmp.Or(text("traceback"), text("name")+": "+text("value"))
		case "result":
			forms := slices.DeleteFunc(slices.Sorted(maps.Keys(fields)), func(name string) bool {
				return name == "type" || name == "is_main_result" || name == "text"
			})
			if line = text("text"); len(forms) > 0 {
				line += "\n(also as " + strings.Join(forms, ", ") + ")"
			}
		}
		out.WriteString(strings.Trim(line, "\n") + "\n")
	}
	return out.String()
}
