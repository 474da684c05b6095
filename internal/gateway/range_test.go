package gateway

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"pgregory.net/rapid"

	"github.com/berm-sandbox/berm/internal/proto/gatewayrpc"
)

func serveRange(r *http.Request, content string) *http.Response {
	w := httptest.NewRecorder()
	http.ServeContent(w, r, "file.txt", time.Time{}, strings.NewReader(content))
	return w.Result()
}

func rangeRequest(text string) *http.Request {
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.Header.Set("Range", text)
	return r
}

// widened returns a request as the upstream gets it, and what cuts its reply.
func widened(text string) (*http.Request, func(*http.Response) error) {
	r := rangeRequest(text)
	hide := new(session).swapIn(r, []gatewayrpc.Secret{{Placeholder: placeholder, Values: []string{value}}})
	part := hide.askForReadable(r)
	return r, func(reply *http.Response) error { return part.cut(reply, hide) }
}

// The sandbox gets what a server would give it for the same content with the secret masked.
func TestARangeIsThatOfTheScrubbedContent(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		content := strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{value, value[:9], "a", " ", strings.Repeat("b", 50)}), 1, 8).Draw(t, "parts"), "")
		first, length := rapid.IntRange(0, len(content)+3).Draw(t, "first"), rapid.IntRange(1, 40).Draw(t, "length")
		text := rapid.SampledFrom([]string{fmt.Sprintf("bytes=%d-%d", first, first+length-1), fmt.Sprintf("bytes=%d-%d", first, first),
			fmt.Sprintf("bytes=%d-", first), fmt.Sprintf("bytes=-%d", first+1)}).Draw(t, "range")
		want := serveRange(rangeRequest(text), strings.ReplaceAll(content, value, placeholder[:len(value)]))
		r, cut := widened(text)
		got := serveRange(r, content)
		got.Body = io.NopCloser(iotest.OneByteReader(got.Body))
		if got.StatusCode == http.StatusPartialContent {
			if err := cut(got); err != nil {
				t.Fatal(err)
			}
		}
		body, err := io.ReadAll(got.Body)
		wanted, _ := io.ReadAll(want.Body)
		if err != nil || got.StatusCode != want.StatusCode || got.Header.Get("Content-Range") != want.Header.Get("Content-Range") ||
			want.StatusCode == http.StatusPartialContent && (string(body) != string(wanted) || got.ContentLength != want.ContentLength) {
			t.Fatalf("got %d %v %q (%v), want %d %v %q", got.StatusCode, got.Header, body, err, want.StatusCode, want.Header, wanted)
		}
	})
}

func TestARangeWithoutItsMarginsShowsNothing(t *testing.T) {
	t.Parallel()
	content := strings.Repeat(" ", 100) + value + strings.Repeat(" ", 100)
	for name, spoil := range map[string]func(*http.Response){
		"":               func(*http.Response) {},
		"a late start":   func(r *http.Response) { *r = *serveRange(rangeRequest("bytes=101-"), content) },
		"an early end":   func(r *http.Response) { *r = *serveRange(rangeRequest("bytes=0-110"), content) },
		"several ranges": func(r *http.Response) { *r = *serveRange(rangeRequest("bytes=101-103,104-105"), content) },
		"a short body": func(r *http.Response) {
			*r = *serveRange(rangeRequest("bytes=0-"), content)
			r.Body = io.NopCloser(strings.NewReader(content[:110]))
		},
	} {
		r, cut := widened("bytes=101-105")
		reply := serveRange(r, content)
		spoil(reply)
		reply.Header.Set("Content-MD5", "of the margins too")
		var body []byte
		if cut(reply) == nil {
			body, _ = io.ReadAll(reply.Body)
		}
		if name == "" && (string(body) != placeholder[1:6] || reply.Header.Get("Content-MD5") != "") || name != "" && len(body) > 0 {
			t.Errorf("%q gives %q, %v", name, body, reply.Header)
		}
	}
}

func TestOnlyOneRangeOfBytesIsPassedOn(t *testing.T) {
	t.Parallel()
	for _, text := range []string{"bytes=0-1,2-3", "items=0-5", "bytes=5-1", "bytes=-", "bytes=-0", "bytes=0-99999999999999999999"} {
		if r, _ := widened(text); r.Header["Range"] != nil {
			t.Errorf("%s becomes %s", text, r.Header["Range"])
		}
	}
}
