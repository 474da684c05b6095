package source

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

type nowhere struct{}

func (nowhere) RoundTrip(*http.Request) (*http.Response, error) { return nil, nil }

func TestPlainHTTPStaysOnLoopback(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		url          string
		local, wants bool
	}{
		{"https://registry.example/v2/", false, true},
		{"http://127.0.0.1:5000/v2/", true, true},
		{"http://[::1]:5000/v2/", true, true},
		{"http://localhost/v2/", true, true},
		{"http://10.0.0.1/v2/", false, false},
		{"http://registry.example/token", true, false},
		{"http://127.0.0.1/redirected", false, false},
	} {
		_, err := httpsOnlyTransport{nowhere{}, c.local}.RoundTrip(httptest.NewRequest(http.MethodGet, c.url, nil))
		if (err == nil) != c.wants {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
