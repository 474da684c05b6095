package e2b

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/berm-sandbox/berm/internal/base/errcode"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/server/fleet"
	"github.com/berm-sandbox/berm/internal/server/middleware"
	"github.com/berm-sandbox/berm/internal/server/template"
	"github.com/berm-sandbox/berm/internal/server/tenant"
)

func (a *API) templateRoutes() map[string]http.Handler {
	return map[string]http.Handler{
		"POST /v3/templates":                              a.WithKey(tenant.Agent, a.requestBuild),
		"GET /templates/{template}/files/{hash}":          a.WithKey(tenant.Agent, a.uploadLink),
		"PUT /templates/{template}/files/{hash}":          http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { a.Fail(w, r, a.upload(w, r)) }),
		"POST /v2/templates/{template}/builds/{build}":    a.WithKey(tenant.Agent, a.startBuild),
		"GET /templates/{template}/builds/{build}/status": a.WithKey(middleware.Any, a.buildStatus),
		"GET /templates/{template}/builds/{build}/logs":   a.WithKey(middleware.Any, a.buildLogs),
		"GET /templates/aliases/{template}":               a.WithKey(middleware.Any, a.templateExists),
		"GET /v2/templates/{template}":                    a.WithKey(middleware.Any, a.templateInfo),
		"GET /templates":                                  a.WithKey(middleware.Any, a.listTemplates),
		"GET /v2/templates":                               a.WithKey(middleware.Any, a.listTemplates),
		"DELETE /templates/{template}":                    a.WithKey(middleware.Any, a.deleteTemplate),
	}
}

const templateExtras = "templates' tags, histories and sharing"

func (a *API) requestBuild(w http.ResponseWriter, r *http.Request, key tenant.Key) error {
	var c struct {
		Name, Alias string
		Tags        []string
		CPUCount    float64
		MemoryMB    int32
	}
	if err := middleware.Read(w, r, &c, middleware.MaxBody, false); err != nil {
		return err
	}
	name, tag, _ := strings.Cut(cmp.Or(c.Name, c.Alias), ":")
	if slices.ContainsFunc(append(c.Tags, tag), func(tag string) bool { return tag != "" && tag != "default" }) {
		return notImplemented(templateExtras)
	}
	b, err := a.NewBuild(key, name, policy.Limits{CPUs: c.CPUCount, Memory: policy.Size(c.MemoryMB) * policy.MiB})
	if err != nil {
		return err
	}
	names := []string{strings.ToLower(name)}
	return middleware.Reply(w, http.StatusAccepted, object{"templateID": b.TemplateID, "buildID": b.ID, "public": false, "names": names, "aliases": names, "tags": []string{"default"}})
}

// The SDKs send no key with an upload, so its link is signed.
var uploadSecret = sync.OnceValue(rand.Text)

func signUpload(path, keyID, expiry string) string {
	mac := hmac.New(sha256.New, []byte(uploadSecret()))
	fmt.Fprintf(mac, "%q %q %q", path, keyID, expiry)
	return fmt.Sprintf("%s.%s.%x", keyID, expiry, mac.Sum(nil))
}

func (a *API) uploadLink(w http.ResponseWriter, r *http.Request, key tenant.Key) error {
	if _, err := a.Templates.Get(key, r.PathValue("template")); err != nil {
		return err
	}
	disk, err := a.MaxDisk(key)
	if err != nil {
		return err
	}
	present, err := a.Templates.HasUpload(key.Tenant, disk, r.PathValue("hash"))
	if err != nil {
		return err
	}
	link := url.URL{Scheme: "http", Host: r.Host, Path: r.URL.Path,
		RawQuery: "signature=" + signUpload(r.URL.Path, key.ID, fmt.Sprint(time.Now().Add(time.Hour).Unix()))}
	if r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https" {
		link.Scheme = "https"
	}
	return middleware.Reply(w, http.StatusCreated, object{"present": present, "url": link.String()})
}

func (a *API) upload(w http.ResponseWriter, r *http.Request) error {
	given := r.URL.Query().Get("signature")
	parts := append(strings.Split(given, "."), "")
	if expiry, _ := strconv.ParseInt(parts[1], 10, 64); !hmac.Equal([]byte(given), []byte(signUpload(r.URL.Path, parts[0], parts[1]))) || time.Now().Unix() > expiry {
		return middleware.Refusal{Status: http.StatusUnauthorized, Message: "the link's signature is wrong or has expired; ask for another link"}
	}
	key, err := a.DB.Key(parts[0])
	if err != nil {
		return err
	}
	middleware.Note(r, key)
	ctx, cancel := context.WithTimeout(r.Context(), time.Hour)
	defer cancel()
	r, release := a.Hold(w, r.WithContext(ctx), key.ID)
	defer release()
	disk, err := a.MaxDisk(key)
	if err != nil {
		return err
	}
	return a.Templates.Upload(r.Context(), key.Tenant, disk, r.PathValue("hash"), r.Body)
}

func (a *API) startBuild(w http.ResponseWriter, r *http.Request, key tenant.Key) error {
	b, err := a.Templates.Build(key, r.PathValue("template"), r.PathValue("build"))
	if err != nil {
		return err
	}
	var body struct {
		template.Definition
		FromImageRegistry map[string]json.RawMessage
	}
	if err := middleware.Read(w, r, &body, middleware.MaxBody, false); err != nil {
		return err
	} else if len(body.FromImageRegistry) > 0 {
		return notImplemented("a registry's credentials in a template: the server pulls no image for a request")
	}
	run, err := a.StartBuild(key, b, body.Definition)
	if err != nil {
		return err
	}
	good, drop := a.UntilRevoked(key.ID)
	go func() {
		defer drop()
		run(good)
	}()
	w.WriteHeader(http.StatusAccepted)
	return nil
}

func logEntries(lines []template.LogLine) []object {
	entries := []object{}
	for _, l := range lines {
		entries = append(entries, object{"timestamp": l.Time, "level": "info", "message": l.Text, "step": l.Step})
	}
	return entries
}

func (a *API) buildStatus(w http.ResponseWriter, r *http.Request, key tenant.Key) error {
	b, err := a.Templates.Build(key, r.PathValue("template"), r.PathValue("build"))
	from, fromErr := middleware.Number(r, "logsOffset", 0, 0, math.MaxInt32)
	limit, limitErr := middleware.Number(r, "limit", math.MaxInt32, 0, math.MaxInt32)
	if err := cmp.Or(err, fromErr, limitErr); err != nil {
		return err
	}
	p := b.Progress()
	lines := p.Log[min(int(from), len(p.Log)):min(int(from+limit), len(p.Log))]
	status := object{"templateID": b.TemplateID, "buildID": b.ID, "status": p.Status, "logs": []string{}, "logEntries": logEntries(lines)}
	if p.Status == template.BuildFailed {
		status["reason"] = object{"message": p.Failure, "step": p.Step}
	}
	return middleware.Reply(w, http.StatusOK, status)
}

func (a *API) buildLogs(w http.ResponseWriter, r *http.Request, key tenant.Key) error {
	b, err := a.Templates.Build(key, r.PathValue("template"), r.PathValue("build"))
	cursor, cursorErr := middleware.Number(r, "cursor", 0, 0, math.MaxInt64)
	if err := cmp.Or(err, cursorErr); err != nil {
		return err
	}
	lines := slices.DeleteFunc(slices.Clone(b.Progress().Log), func(l template.LogLine) bool { return l.Time.UnixMilli() < cursor })
	return middleware.Reply(w, http.StatusOK, object{"logs": logEntries(lines)})
}

func (a *API) templateExists(w http.ResponseWriter, r *http.Request, key tenant.Key) error {
	name := r.PathValue("template")
	if name != fleet.BaseTemplate && name != fleet.InterpreterTemplate {
		t, err := a.Templates.Get(key, name)
		if err != nil || t.Recipe == nil { // a caller asks so as to know whether to build
			return cmp.Or(err, errcode.NotFound.Errorf("no build of the template %s has succeeded", t.Name))
		}
		name = t.ID
	}
	return middleware.Reply(w, http.StatusOK, object{"templateID": name, "public": false})
}

// describeTemplate serves both the list and the details, as the SDKs ignore what they don't know.
func (a *API) describeTemplate(t template.Template) object {
	r, status := t.Recipe, template.BuildReady
	if r == nil {
		r, status = &template.Recipe{Build: t.Latest().ID, Built: t.Created}, t.Latest().Progress().Status
	}
	l := a.Policy.Limits
	made := object{"buildID": r.Build, "status": status, "createdAt": r.Built, "updatedAt": r.Built, "envdVersion": envdVersion,
		"cpuCount": math.Ceil(cmp.Or(r.CPUs, l.CPUs)), "memoryMB": int64(cmp.Or(r.Memory, l.Memory) >> 20), "diskSizeMB": int64(l.Disk >> 20)}
	d := maps.Clone(made)
	maps.Copy(d, object{"templateID": t.ID, "names": []string{t.Name}, "aliases": []string{t.Name}, "public": false, "isDefault": false, "createdAt": t.Created,
		"createdBy": nil, "lastSpawnedAt": nil, "spawnCount": 0, "buildCount": t.Builds, "buildStatus": status})
	if t.Recipe != nil {
		d["defaultBuild"] = made
	}
	return d
}

func (a *API) templateInfo(w http.ResponseWriter, r *http.Request, key tenant.Key) error {
	t, err := a.Templates.Get(key, r.PathValue("template"))
	if err != nil {
		return err
	}
	return middleware.Reply(w, http.StatusOK, a.describeTemplate(t))
}

func (a *API) listTemplates(w http.ResponseWriter, r *http.Request, key tenant.Key) error {
	limit, err := middleware.Number(r, "limit", math.MaxInt32, 1, math.MaxInt32)
	if err != nil {
		return err
	}
	list := slices.DeleteFunc(a.Templates.List(key), func(t template.Template) bool { return t.ID <= r.URL.Query().Get("nextToken") })
	if len(list) > int(limit) {
		list = list[:limit]
		w.Header().Set("X-Next-Token", list[limit-1].ID)
	}
	page := []object{}
	for _, t := range list {
		page = append(page, a.describeTemplate(t))
	}
	return middleware.Reply(w, http.StatusOK, page)
}

func (a *API) deleteTemplate(w http.ResponseWriter, r *http.Request, key tenant.Key) error {
	if was, err := a.DeleteSnapshot(key.Tenant, r.PathValue("template")); was || err != nil {
		return middleware.NoContent(w, err)
	}
	return middleware.NoContent(w, a.Templates.Delete(key, r.PathValue("template")))
}
