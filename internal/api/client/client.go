// Package client uses a berm server: it is behind `berm exec` and its kin, and the Go API.
//
// It trusts the server to enforce its policy, and with the key. It doesn't trust what the
// server passes on from a sandbox: text is escaped, and a tree stays in its destination.
package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strings"

	"github.com/berm-sandbox/berm/internal/api"
	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/base/termsafe"
)

// maxReply bounds one that is read whole.
const maxReply = 256 << 20

// A redirect would take the key to wherever it leads.
var httpClient = &http.Client{Transport: newTransport(), CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

func newTransport() *http.Transport {
	t := http.DefaultTransport.(*http.Transport).Clone()
	t.MaxIdleConnsPerHost, t.DisableCompression = 32, true
	t.ReadBufferSize, t.WriteBufferSize = 64<<10, 64<<10
	return t
}

// A Client is safe for concurrent use.
type Client struct{ base, key string }

// ParseURL reads a server's address, which is taken as http if it has no scheme.
func ParseURL(text string) (string, error) {
	whole := strings.TrimSpace(text)
	if !strings.Contains(whole, "://") {
		whole = "http://" + whole
	}
	u, err := url.Parse(whole)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil || u.RawQuery+u.Fragment != "" {
		return "", errors.New("a server's address is like http://127.0.0.1:7376, with no account and no query")
	}
	return strings.TrimRight(u.String(), "/"), nil
}

// New connects to nothing yet.
func New(server, key string) (*Client, error) {
	base, err := ParseURL(server)
	if key = strings.TrimSpace(key); err == nil && (key == "" || termsafe.Line(key) != key) {
		err = errors.New("the server needs a key, on one line: `berm key create` makes one")
	}
	return &Client{base, key}, err
}

// A Refusal is the server's answer to what it would not do. Its text is safe to print.
type Refusal api.Error

func (r *Refusal) Error() string { return r.Message }

// Is matches [fs.ErrNotExist] and [fs.ErrPermission].
func (r *Refusal) Is(target error) bool {
	return r.Code == http.StatusNotFound && target == fs.ErrNotExist || r.Code == http.StatusForbidden && target == fs.ErrPermission
}

// send returns a reply whose body must be closed, or a [*Refusal], or why there is neither.
func (c *Client) send(ctx context.Context, method, path, kind string, body io.Reader) (*http.Response, error) {
	r, err := http.NewRequestWithContext(ctx, method, c.base+path, body)
	if err != nil {
		return nil, err
	}
	r.Header.Set("Content-Type", kind)
	return c.do(r)
}

func (c *Client) do(r *http.Request) (*http.Response, error) {
	r.Header.Set(api.KeyHeader, c.key)
	reply, err := httpClient.Do(r)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return nil, cmp.Or(context.Cause(r.Context()), fmt.Errorf("the server at %s gave no answer: %w", c.base, failure.Err))
	} else if err != nil || reply.StatusCode < http.StatusMultipleChoices {
		return reply, err
	}
	defer reply.Body.Close()
	var said struct{ Message string }
	if json.NewDecoder(io.LimitReader(reply.Body, 64<<10)).Decode(&said) != nil || said.Message == "" {
		return nil, errhint.With(fmt.Errorf("%s answered with the status %d, and not as berm does", c.base, reply.StatusCode), "Check its address, and its scheme.")
	}
	return nil, &Refusal{reply.StatusCode, termsafe.Text(said.Message)}
}

// call sends and reads JSON. Either may be nil.
func (c *Client) call(ctx context.Context, method, path string, in, out any) (err error) {
	var body []byte
	if in != nil {
		if body, err = json.Marshal(in); err != nil {
			return err
		}
	}
	reply, err := c.send(ctx, method, path, "application/json", bytes.NewReader(body))
	if err != nil {
		return err
	}
	return c.read(reply, out)
}

func (c *Client) read(reply *http.Response, out any) error {
	defer reply.Body.Close()
	text, err := io.ReadAll(io.LimitReader(reply.Body, maxReply))
	if err == nil && out != nil {
		err = json.Unmarshal(text, out)
	}
	if err != nil {
		return fmt.Errorf("the answer of %s can't be read: %w", c.base, err)
	}
	return nil
}

// Plan returns the plan that a request would get.
func (c *Client) Plan(ctx context.Context, request api.Create) (p api.Plan, err error) {
	err = c.call(ctx, http.MethodPost, api.Prefix+"/plan", request, &p)
	return p, err
}

// List returns the live sandboxes that the key may see, oldest first.
func (c *Client) List(ctx context.Context) (list []api.Sandbox, err error) {
	err = c.call(ctx, http.MethodGet, api.Prefix+"/sandboxes", nil, &list)
	return list, err
}

// Approvals returns the calls that wait, oldest first.
func (c *Client) Approvals(ctx context.Context) (list []api.Approval, err error) {
	err = c.call(ctx, http.MethodGet, api.Prefix+"/approvals", nil, &list)
	return list, err
}

// Answer takes "allow" or "deny".
func (c *Client) Answer(ctx context.Context, id, answer string) error {
	return c.call(ctx, http.MethodPost, api.Prefix+"/approvals/"+segment(id)+"/"+answer, nil, nil)
}

// segment keeps a name one segment of a path, even if it is empty or all dots.
func segment(name string) string {
	if strings.Trim(name, ".") == "" {
		name = " " + name
	}
	return url.PathEscape(name)
}
