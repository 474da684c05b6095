package middleware

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestABodyOverTheTenantsBoundIsRefusedInPlainWords(t *testing.T) {
	t.Parallel()
	g := &Gate{held: map[string]int{"": maxHeld}}
	r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", strings.NewReader(`"`+strings.Repeat("x", 2*light)+`"`))
	r.Body = &meteredBody{ReadCloser: r.Body, g: g, notes: &LogFields{}, factor: 1}
	err := Read(httptest.NewRecorder(), r, new(string), MaxBody, false)
	if Status(err) != http.StatusTooManyRequests || !strings.HasPrefix(err.Error(), "the tenant has") {
		t.Errorf("the refusal is %d: %v", Status(err), err)
	}
}
