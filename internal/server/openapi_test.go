package server_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/berm-sandbox/berm/internal/api"
	"github.com/berm-sandbox/berm/internal/server"
	"github.com/berm-sandbox/berm/internal/server/tenant"
)

type operation struct {
	Responses map[string]struct{ Content map[string]any }
}

var operations = sync.OnceValue(func() map[string]operation {
	var document struct {
		Paths map[string]map[string]operation
	}
	if err := json.Unmarshal(server.OpenAPI, &document); err != nil {
		panic(err)
	}
	all := map[string]operation{}
	for path, methods := range document.Paths {
		for method, o := range methods {
			all[strings.ToUpper(method)+" "+path] = o
		}
	}
	return all
})

// conforms checks some JSON against the schema of what the keys lead to.
func conforms(text string, keys ...string) error {
	location := "file:///openapi.json#"
	for _, key := range append(keys, "content", "application/json", "schema") {
		location += "/" + url.PathEscape(strings.ReplaceAll(key, "/", "~1"))
	}
	document, _ := jsonschema.UnmarshalJSON(bytes.NewReader(server.OpenAPI))
	compiler := jsonschema.NewCompiler()
	_ = compiler.AddResource("file:///openapi.json", document)
	schema, err := compiler.Compile(location)
	if err != nil {
		return err
	}
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	if err != nil {
		return err
	}
	return schema.Validate(value)
}

func (p reply) checkAgainstDocument() {
	p.r.Helper()
	mux := http.NewServeMux()
	for pattern := range operations() {
		mux.Handle(pattern, mux)
	}
	_, pattern := mux.Handler(p.Request)
	if pattern == "" || p.Request.Header.Get(api.SandboxHeader) != "" {
		return
	}
	method, path, _ := strings.Cut(pattern, " ")
	status := strconv.Itoa(p.StatusCode)
	kind, _, _ := strings.Cut(p.Header.Get("Content-Type"), ";")
	var err error
	switch described, ok := operations()[pattern].Responses[status]; {
	case p.StatusCode >= 400:
		err = conforms(p.text, "components", "responses", "Refusal")
	case !ok || kind != "" && described.Content[kind] == nil:
		p.r.Errorf("%s gave %s in %q, which the document lacks", pattern, status, kind)
	case kind == "application/json":
		err = conforms(p.text, "paths", path, strings.ToLower(method), "responses", status)
	}
	if err != nil {
		p.r.Errorf("%s gave %.300s: %v", pattern, p.text, err)
	}
}

func documentIsRight(t *testing.T) {
	r := start(t, "")
	own := slices.DeleteFunc(slices.Sorted(maps.Keys(r.Routes())), func(pattern string) bool {
		return !strings.Contains(pattern, api.Prefix) && pattern != "GET /health" && pattern != "GET /metrics"
	})
	if described := slices.Sorted(maps.Keys(operations())); !slices.Equal(own, described) {
		t.Errorf("the routes are %q, and the document has %q", own, described)
	}
	const request = `{"template": "base", "timeout": 60, "limits": {"memory": 67108864, "timeout": "1m"}, "offline": true, "env": {"A": "b"}, "metadata": {"c": "d"}, "user": "root"}`
	body := []string{"paths", api.Prefix + "/sandboxes", "post", "requestBody"}
	if r.check(conforms(request, body...)); conforms(`{"timeout": []}`, body...) == nil {
		t.Error("the schema takes anything")
	}
	key := r.key("", tenant.Agent)
	var ids []string
	for range 3 {
		var made api.Sandbox
		r.call(key, "POST /berm/v1/sandboxes", "\ufeff"+request).is(http.StatusCreated, `"memory":"64 MiB"`, `"c":"d"`).into(&made)
		ids = append(ids, made.ID)
	}
	slices.Sort(ids)
	r.call(key, "GET /berm/v1/audit?limit=2", "").is(http.StatusOK, ids[2], `"next":"`+ids[1])
	if got := r.call(key, "GET /berm/v1/audit?limit=2&before="+ids[1], "").is(http.StatusOK, ids[0]); strings.Contains(got.text, ids[1]) {
		t.Errorf("the last page is %s", got.text)
	}
}
