package guestwire

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"reflect"
	"strings"
	"testing"
)

// echo is a guest that answers any request, and then returns what it is sent.
func echo(_ Op, ch *Channel) {
	defer ch.Close()
	var request Exec
	err := ch.RecvMessage(&request)
	if err == nil {
		err = ch.SendStatus(nil)
	}
	if err == nil && len(request.Argv) > 0 {
		err = ch.SendMessage(&Path{Path: request.Argv[0]})
	}
	for err == nil {
		var data []byte
		if _, data, err = ch.Recv(); err == nil {
			err = ch.Send(KindStdout, data)
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func echoing(t *testing.T) net.Conn {
	host, guest := net.Pipe()
	t.Cleanup(func() { host.Close() })
	go Serve(guest, echo) //nolint:errcheck // it ends with the pipe
	return host
}

func roundTrip(t *testing.T, c *Conn) {
	t.Helper()
	ch, err := c.Open(OpExec, &Exec{})
	check(t, err)
	defer ch.Close()
	check(t, ch.Send(KindData, []byte("ping")))
	if _, data, err := ch.Recv(); string(data) != "ping" {
		t.Fatalf("got %q, %v", data, err)
	}
}

func TestAStuckChannelHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	c, err := Dial(echoing(t))
	check(t, err)
	stuck, err := c.Open(OpExec, &Exec{})
	check(t, err)
	sent := make([]byte, 5*Window)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	written := make(chan error, 1)
	go func() { _, err := stuck.Write(sent); written <- err }()
	for range 200 {
		roundTrip(t, c)
	}
	if len(written) > 0 {
		t.Fatal("five windows were taken, with nobody reading")
	}
	var got []byte
	for len(got) < len(sent) {
		_, data, err := stuck.Recv()
		check(t, err)
		got = append(got, data...)
	}
	if check(t, <-written); !bytes.Equal(got, sent) {
		t.Error("the bytes came back changed")
	}
}

// scripted returns a host's end whose guest greets it, waits for a request, and
// then sends the given bytes.
func scripted(t *testing.T, version byte, script []byte) (*Conn, error) {
	host, guest := net.Pipe()
	t.Cleanup(func() { host.Close() })
	go func() {
		defer guest.Close()
		in := newConn(guest, maxToGuest).reader
		hello, _ := readFrame(in)
		_, _ = guest.Write(appendFrame(nil, frame{kind: kindHello, payload: append(hello.payload[:nonceSize], version)}))
		_, _ = readFrame(in)
		_, _ = readFrame(in)
		go io.Copy(io.Discard, in) //nolint:errcheck // it ends with the pipe
		_, _ = guest.Write(script)
	}()
	return Dial(host)
}

var accepted = appendFrame(nil, frame{KindMessage, 1, Encode(&Status{})})

func TestTheHostBoundsAHostileGuest(t *testing.T) {
	t.Parallel()
	repeat := func(n int, f frame) []byte { return bytes.Repeat(appendFrame(nil, f), n) }
	for want, script := range map[string][]byte{
		"over the limit of 262144": {byte(KindStdout), 0, 0, 0, 1, 0xff, 0xff, 0xff, 0xff},
		"more than its window":     repeat(Window/frameCost+1, frame{kind: KindStdout, channel: 1}),
		"unexpected frame":         repeat(1, frame{kindOpen, 1, []byte{1}}),
		"cut short":                {byte(KindStdout), 0, 0, 0, 1, 0, 0, 0, 0, 0},
		"unexpected EOF":           {byte(KindStdout), 0},
	} {
		c, err := scripted(t, Version, append(bytes.Clone(accepted), script...))
		check(t, err)
		ch, err := c.Open(OpExec, &Exec{})
		check(t, err)
		<-c.Done()
		for err == nil {
			_, _, err = ch.Recv()
		}
		if !errors.Is(err, ErrLost) || errors.Is(err, io.EOF) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := scripted(t, Version+1, nil); err == nil || !strings.Contains(err.Error(), "install the two together") {
		t.Errorf("another version gives %v", err)
	}
}

func TestLongMessagesGoToTheGuestOnly(t *testing.T) {
	t.Parallel()
	c, err := Dial(echoing(t))
	check(t, err)
	for _, size := range []int{maxToHost - 100, 2 << 20} {
		ch, err := c.Open(OpExec, &Exec{Argv: []string{strings.Repeat("x", size)}})
		check(t, err)
		var back Path
		if err = ch.RecvMessage(&back); size < maxToHost && len(back.Path) != size || size > maxToHost && !strings.Contains(err.Error(), "over the limit") {
			t.Errorf("%d bytes came back as %d, %v", size, len(back.Path), err)
		}
	}
}

func TestMessagesSurviveCoding(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	var fill func(v reflect.Value)
	fill = func(v reflect.Value) {
		switch {
		case v.CanInt():
			v.SetInt(int64(random.Uint64()) >> random.IntN(64))
		case v.CanUint():
			v.SetUint(random.Uint64())
		case v.Kind() == reflect.Bool:
			v.SetBool(random.IntN(2) == 0)
		case v.Kind() == reflect.String:
			v.SetString(strings.Repeat("\xff\x00é", random.IntN(60)))
		case v.Kind() == reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 3, 3))
			for i := range 3 {
				fill(v.Index(i))
			}
		default:
			for i := range v.NumField() {
				fill(v.Field(i))
			}
		}
	}
	// By reflection, so that a field that its Fields method forgets is found.
	for range 200 {
		for _, m := range []Message{&Status{}, &Claim{}, &Exec{}, &Attach{}, &Control{}, &Exit{}, &Path{}} {
			fill(reflect.ValueOf(m).Elem())
			back := reflect.New(reflect.TypeOf(m).Elem()).Interface().(Message)
			if err := Decode(append(Encode(m), "a later field"...), back); err != nil || !reflect.DeepEqual(m, back) {
				t.Fatalf("%+v came back as %+v, %v", m, back, err)
			}
		}
	}
}

func FuzzWhatTheGuestSends(f *testing.F) {
	f.Add(appendFrame(bytes.Clone(accepted), frame{KindMessage, 1, Encode(&Exit{Code: 1})}))
	f.Fuzz(func(t *testing.T, script []byte) {
		c, err := scripted(t, Version, script)
		check(t, err)
		ch, err := c.Open(OpExec, &Exec{})
		for received := 0; err == nil; {
			var data []byte
			_, data, err = ch.Recv()
			_ = Decode(data, &Exit{}) // it must not panic
			if received += len(data); received > len(script) {
				t.Fatalf("%d bytes came out of %d", received, len(script))
			}
		}
	})
}
