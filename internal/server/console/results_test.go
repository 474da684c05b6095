package console

import "testing"

func TestResultsAreReadable(t *testing.T) {
	t.Parallel()
	for results, want := range map[string]string{
		`{"type": "result", "is_main_result": true, "text": "42"}` + "\n":       "42\n",
		`{"type": "result", "text": "<Figure>", "png": "iVBOR", "html": "<b>"}`: "<Figure>\n(also as html, png)\n",
		`{"type": "error", "name": "E", "value": "v", "traceback": "a\nb\n"}`:   "a\nb\n",
		`{"type": "error", "name": "ExitStatus", "value": "3"}`:                 "ExitStatus: 3\n",
		"null\n[1]\n" + `{"type": "result", "text": "cut sho`:                   "null\n[1]\n" + `{"type": "result", "text": "cut sho` + "\n",
	} {
		if got := readable(results); got != want {
			t.Errorf("%s reads %q, want %q", results, got, want)
		}
	}
}
