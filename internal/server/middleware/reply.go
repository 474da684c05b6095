package middleware

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/berm-sandbox/berm/internal/api"
	"github.com/berm-sandbox/berm/internal/base/errcode"
	"github.com/berm-sandbox/berm/internal/policy"
)

// Patience is how long a client has to send its headers or its body, or to read a reply,
// unless the request is in a sandbox.
const Patience = 30 * time.Second

// MaxBody bounds a request's JSON, but for code and for a process's input.
const MaxBody = 1 << 20

// A Refusal is an error with an HTTP status that no [errcode.Code] stands for.
type Refusal struct {
	Status  int
	Message string
}

func (r Refusal) Error() string { return r.Message }

var statuses = map[errcode.Code]int{
	errcode.Invalid: http.StatusBadRequest, errcode.Unauthenticated: http.StatusUnauthorized, errcode.Forbidden: http.StatusForbidden,
	errcode.NotFound: http.StatusNotFound, errcode.Ended: http.StatusNotFound, errcode.Conflict: http.StatusConflict,
	errcode.NoSpace: http.StatusInsufficientStorage, errcode.OverQuota: http.StatusTooManyRequests, errcode.Unavailable: http.StatusServiceUnavailable,
}

// Status returns the HTTP status for an error.
func Status(err error) int {
	if r, ok := errors.AsType[Refusal](err); ok {
		return r.Status
	}
	if status, ok := statuses[errcode.Of(err)]; ok {
		return status
	}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded):
		return http.StatusRequestTimeout
	case errors.Is(err, context.Canceled):
		return 499 // as nginx logs a client that has gone
	}
	return http.StatusInternalServerError
}

// Fail answers with an error, unless that is nil.
func (g *Gate) Fail(w http.ResponseWriter, r *http.Request, err error) {
	if err == nil {
		return
	}
	status, h := Status(err), w.Header()
	switch status {
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		h.Set("Retry-After", "2")
	case http.StatusUnauthorized:
		h.Set("WWW-Authenticate", "Bearer")
		fallthrough
	case http.StatusRequestEntityTooLarge, http.StatusRequestTimeout:
		h.Set("Connection", "close") // neither a stranger nor the rest of a huge body is waited for
	}
	if status == http.StatusForbidden || status == http.StatusNotImplemented {
		h.Set("Should-Retry", "false")
	}
	_ = Reply(w, status, api.Error{Code: status, Message: g.Message(err, "method", r.Method, "route", r.Pattern)})
}

// Reply writes JSON. If the client has gone, there is nobody to tell.
func Reply(w http.ResponseWriter, status int, v any) error {
	text, err := json.Marshal(v)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(text)+1))
	w.WriteHeader(status)
	_, _ = w.Write(append(text, '\n'))
	return nil
}

// NoContent says that it was done, if err is nil.
func NoContent(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// TooLarge is the refusal of a body.
func TooLarge(limit int64) error {
	return Refusal{http.StatusRequestEntityTooLarge, "the body is over the limit of " + policy.Size(limit).String()}
}

// Read reads a body of JSON, which may be empty. strict refuses a field that v lacks.
func Read(w http.ResponseWriter, r *http.Request, v any, limit int64, strict bool) error {
	if r.ContentLength > limit {
		return TooLarge(limit)
	}
	body := bufio.NewReader(http.MaxBytesReader(w, r.Body, limit))
	if start, _ := body.Peek(3); string(start) == "\ufeff" {
		_, _ = body.Discard(3)
	}
	d := json.NewDecoder(body)
	if strict {
		d.DisallowUnknownFields()
	}
	err := d.Decode(v)
	if err == nil { // reading to the end also lets the server notice a client that goes
		_, err = d.Token()
		err = cmp.Or(err, errors.New("there is more after it"))
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		err = fmt.Errorf("%s can't be %s", cmp.Or(wrong.Field, "it"), wrong.Value)
	}
	switch coded, ok := errors.AsType[errcode.Coded](err); {
	case ok && coded.ErrorCode() == errcode.OverQuota:
		return coded // without Connect's wrapper, which puts its own code before the message
	case errors.Is(err, io.EOF):
		return nil
	case errors.As(err, new(*http.MaxBytesError)):
		return TooLarge(limit)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return Refusal{http.StatusRequestTimeout, "the body did not arrive in time"}
	}
	return errcode.Invalid.Errorf("the body is not the JSON that this route takes: %.300s", err.Error())
}

// Number reads a query's parameter, which must be within bounds if it is there.
func Number(r *http.Request, name string, otherwise, least, most int64) (int64, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return otherwise, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < least || n > most {
		return 0, errcode.Invalid.Errorf("%s must be a whole number from %d to %d, not %.40q", name, least, most, text)
	}
	return n, nil
}
