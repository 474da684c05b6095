package gateway

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/berm-sandbox/berm/internal/proto/gatewayrpc"
	"github.com/berm-sandbox/berm/internal/proto/netaddr"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

func TestMain(m *testing.M) {
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "1000")
	os.Exit(m.Run())
}

const (
	value       = "sk/Live+0123456789"
	placeholder = gatewayrpc.PlaceholderPrefix + "AAAAAAAAAAAAAAAAAAAAAAAAAA"
	formType    = "application/x-www-form-urlencoded"
)

func hider() *scrubber {
	s := new(scrubber)
	s.addSecret(value, placeholder)
	return s
}

// pieces reads text in pieces of the given sizes, in turn.
func pieces(text string, sizes []int) io.Reader {
	var all []io.Reader
	for i := 0; text != ""; i++ {
		n := min(sizes[i%len(sizes)], len(text))
		all, text = append(all, strings.NewReader(text[:n])), text[n:]
	}
	return io.MultiReader(all...)
}

func TestASecretIsReplacedHoweverTheReplyIsCut(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		parts := rapid.SliceOf(rapid.SampledFrom([]string{value, value[:9], value[9:], "x", " ", "\n", "sk", url.QueryEscape(value)})).Draw(t, "parts")
		text, sizes := strings.Join(parts, ""), rapid.SliceOfN(rapid.IntRange(1, 40), 1, 5).Draw(t, "sizes")
		want := strings.NewReplacer(value, placeholder, url.QueryEscape(value), placeholder).Replace(text)
		if got, err := io.ReadAll(hider().stream(pieces(text, sizes), nil)); err != nil || string(got) != want {
			t.Fatalf("got %q, %v", got, err)
		}

		var frames []byte
		for rest, first := text, byte(1); first&frameFinal == 0; first &= frameFinal {
			n := min(sizes[len(rest)%len(sizes)], len(rest))
			if n == len(rest) {
				first |= frameFinal
			}
			frames, rest = appendFrame(appendFrame(frames, 0x89, []byte(value)), first, []byte(rest[:n])), rest[n:]
		}
		if got := payloads(t, frames); got != want {
			t.Fatalf("as frames, got %q", got)
		}
	})
}

// payloads scrubs frames, and joins the data that comes out.
func payloads(t interface{ Fatalf(string, ...any) }, frames []byte) (data string) {
	out := bufio.NewReader(hider().frames(bytes.NewReader(frames)))
	for {
		first, size, err := readFrameHead(out)
		if err != nil {
			return data
		}
		payload := make([]byte, size)
		if _, err := io.ReadFull(out, payload); err != nil || bytes.Contains(payload, []byte(value)) {
			t.Fatalf("a frame has %q, %v", payload, err)
		}
		if first&frameControl == 0 {
			data += string(payload)
		}
	}
}

func TestWhatIsHeldBackSaysNothingOfTheSecret(t *testing.T) {
	t.Parallel()
	_, right := hider().scrub(nil, []byte("guess: sk/L"), false)
	_, wrong := hider().scrub(nil, []byte("guess: sk/X"), false)
	if _, event := hider().scrub(nil, []byte("data: sk/L\n\n"), false); len(right) != 4 || len(wrong) != 4 || len(event) > 0 {
		t.Errorf("it holds %q, %q and %q", right, wrong, event)
	}
	cut := io.MultiReader(strings.NewReader("key: "+value[:15]), iotest.ErrReader(io.ErrUnexpectedEOF))
	if got, err := io.ReadAll(hider().stream(cut, nil)); string(got) != "key: " || err == nil {
		t.Errorf("a reply that breaks off gives %q, %v", got, err)
	}
}

func TestAnEarlierRequestsBasicCredentialIsHidden(t *testing.T) {
	t.Parallel()
	for _, user := range []string{":", "a:", "ab:"} {
		encoded := base64.StdEncoding.EncodeToString([]byte(user + value))
		if got := hider().text(encoded); strings.Contains(got, encoded[6:14]) {
			t.Errorf("%s became %s", encoded, got)
		}
	}
}

func TestAmounts(t *testing.T) {
	t.Parallel()
	const jsonType, twice = "application/json; charset=UTF-8", "more than once"
	for _, c := range [][5]string{ // field, type, query, body, and the text or the problem
		{"amount", formType, "", "charge=ch_1&amount=250&amount_due=9&metadata[amount]=9", "250"},
		{"amount", "", "amount=7", "", "7"},
		{"amount", jsonType, "", `{"note": {"amount": 9}, "amount": 2.50}`, "2.50"},
		{"amount", jsonType, "", `{"\u0061mount": "3"}`, "3"},
		{"order.total", jsonType, "", `{"order": {"total": 4}}`, "4"},
		{"order.total", formType, "", `order%5Btotal%5D=5`, "5"},
		{"order.total", jsonType, "", `{"order": {"total": 4}, "order": {}}`, twice},
		{"amount", jsonType, "", `{"amount": 1, "\u0061mount": 2}`, twice},
		{"amount", jsonType, "", `{"amount": 1, "x": "&amount=999&"}`, twice},
		{"amount", jsonType, "AMOUNT=2", `{"amount": 1}`, twice},
		{"amount", formType, "", "amount=1&amount[]=2", twice},
		{"amount", formType, "", "amount=1&[amount]=2", twice},
		{"amount", formType, "", "amount=1&+amount=2", twice},
		{"amount", formType, "", "amount=1&x=;amount=2", twice},
		{"amount", formType, "", "amount=1&amount%00x=2", twice},
		{"amount", formType, "", "amount=1&%61mount[%zz]=2", twice},
		{"unit_price", formType, "", "unit_price=1&unit.price=2", twice},
		{"amount", formType, "", "amount=1&%u0061mount=2", twice},
		{"amount", formType, "", "x=1;amount=2", "missing"},
		{"amount", formType, "amount=1", "charge=ch_1", "missing"},
		{"amount", "", "x=#&amount=1", "", "may not read"},
		{"amount", formType, "", strings.Repeat("x=1&", 1000) + "amount=1", "may not read"},
		{"amount", jsonType, "", `[{"amount": 1}]`, "missing"},
		{"amount", jsonType, "", `{"Amount": 1}`, "missing"},
		{"amount", jsonType, "", `{"amount": 1}{"amount": 2}`, "valid JSON"},
		{"amount", formType, "", `{"amount":999,"x":"&amount=1&"}`, "unescaped JSON"},
		{"amount", formType + "; charset=ibm037", "", "amount=1", "UTF-8"},
		{"amount", "text/plain", "amount=1", "amount=2", "Content-Type"},
	} {
		got := readDocument(http.Header{"Content-Type": {c[1]}}, c[2], []byte(c[3])).amount(c[0])
		if got.Text != c[4] && (got.Problem == "" || !strings.Contains(got.Problem, c[4])) {
			t.Errorf("%q gives %+v", c, got)
		}
	}
}

func TestAMethodInABody(t *testing.T) {
	t.Parallel()
	const part = "--b\r\nContent-Disposition: form-data; name=\"%s\"\r\n\r\nDELETE\r\n--b--\r\n"
	for kind, body := range map[string]string{formType: "a=1&%s=DELETE", "": "%s=DELETE", "multipart/form-data; boundary=b": part,
		"application/json": `{"text": "&_method=PUT", "%s": "DELETE"}`} {
		for name, want := range map[string]bool{"payment_method": false, "_method": true} {
			if got := overridden(http.Header{"Content-Type": {kind}}, fmt.Appendf(nil, body, name)); got != want {
				t.Errorf("%s as %q gives %v", name, kind, got)
			}
		}
	}
}

// An amount that berm accepts must be the one that Go's own parsers find.
func FuzzAmount(f *testing.F) {
	f.Add("", `{"amount": 1}`, true)
	f.Add("a=1", "amount=2&b=%zz", false)
	f.Add("amount=3", "", false)
	f.Fuzz(func(t *testing.T, query, body string, isJSON bool) {
		kind, form := formType, query+"&"+body
		if isJSON {
			kind, form = "application/json", query
		}
		got := readDocument(http.Header{"Content-Type": {kind}}, query, []byte(body)).amount("amount")
		overridden(http.Header{"Content-Type": {"multipart/form-data; boundary=" + query}}, []byte(body))
		values, _ := url.ParseQuery(form)
		found := values["amount"]
		var object struct{ Amount json.RawMessage }
		if isJSON && json.Unmarshal([]byte(body), &object) == nil && object.Amount != nil {
			text := string(object.Amount)
			_ = json.Unmarshal(object.Amount, &text)
			found = append(found, text)
		}
		if got.Problem == "" && strings.Trim(got.Text, "0123456789.") == "" && (len(found) != 1 || clip(found[0], 128) != got.Text) {
			t.Errorf("berm reads %q, and Go %q", got.Text, found)
		}
	})
}

// Whatever the request, the secret may go only into its declared places.
func FuzzRequest(f *testing.F) {
	basic := base64.StdEncoding.EncodeToString([]byte("x:" + placeholder))
	f.Add("GET /" + placeholder + "?key=" + placeholder + "&x=" + placeholder + " HTTP/1.1\r\nHost: api.test\r\nX: " + placeholder + "\r\nAuthorization: Basic " + basic + "\r\n\r\n")
	f.Add("POST http://API.test.:443/a HTTP/1.1\r\nUpgrade: h2c\r\nHost: b\r\n\r\n")
	f.Fuzz(func(t *testing.T, text string) {
		r, err := http.ReadRequest(bufio.NewReader(strings.NewReader(text)))
		s := &session{flow: &flow{host: "api.test", port: 443, secure: true}}
		if err != nil || strings.Contains(text, "0123456789") || s.address(r) != "" {
			return
		}
		_, _, _ = override(r), placeholders(r), requestSize(r)
		s.swapIn(r, []gatewayrpc.Secret{{Placeholder: placeholder, Values: []string{value}, In: []string{"header:Authorization", "query:key"}}})
		r.Header.Del("Authorization")
		query := r.URL.Query()
		query.Del("key")
		if rest := fmt.Sprint(r.Header, query, r.URL.Path); strings.Contains(rest, "0123456789") || r.URL.Host != "api.test:443" || !strings.HasPrefix(r.Host, "api.test") {
			t.Errorf("it became %+v", r)
		}
	})
}

// FuzzHello holds that the name which berm checks is the one that it then passes on,
// however the greeting is cut into records and packets.
func FuzzHello(f *testing.F) {
	client, server := net.Pipe()
	go tls.Client(client, &tls.Config{ServerName: "api.test"}).Handshake() //nolint:errcheck // it gets no answer
	hello, sent := readHello(server)
	server.Close()
	var crumbs []byte
	for _, b := range sent[5:] {
		crumbs = append(crumbs, sent[0], sent[1], sent[2], 0, 1, b)
	}
	if crumbled, _ := readHello(bytes.NewReader(crumbs)); hello == nil || crumbled == nil || hello.ServerName != "api.test" || crumbled.ServerName != "api.test" {
		f.Fatalf("the hello is %v, and in records of one byte %v", hello, crumbled)
	}
	f.Add(sent)
	f.Add(crumbs)
	f.Add(sent[:len(sent)-1])
	f.Add(slices.Concat(bytes.Replace(sent, []byte("api.test"), []byte("bad.test"), 1), sent))
	f.Fuzz(func(t *testing.T, data []byte) {
		source := bytes.NewReader(data)
		hello, read := readHello(source)
		if !bytes.Equal(read, data[:len(data)-source.Len()]) {
			t.Fatal("what would be passed on isn't what was read")
		}
		slow, needed := readHello(iotest.OneByteReader(bytes.NewReader(data)))
		if (slow == nil) != (hello == nil) || hello != nil && slow.ServerName != hello.ServerName {
			t.Fatalf("the hello is %v at once, and %v byte by byte", hello, slow)
		}
		if hello == nil || hello.ServerName == "" {
			return
		}
		var message []byte
		for len(needed) > 0 {
			end := 5 + int(binary.BigEndian.Uint16(needed[3:]))
			message, needed = append(message, needed[5:end]...), needed[end:]
		}
		if entry := binary.BigEndian.AppendUint16([]byte{0}, uint16(len(hello.ServerName))); !bytes.Contains(message, append(entry, hello.ServerName...)) {
			t.Errorf("the first greeting doesn't name %q", hello.ServerName)
		}
	})
}

func FuzzSocketFrames(f *testing.F) {
	f.Add(appendFrame(appendFrame(nil, 1, []byte(value[:5])), frameFinal, []byte(value[5:])))
	f.Add(appendFrame(nil, 0x82, bytes.Repeat([]byte(value), 5000)))
	f.Fuzz(func(t *testing.T, frames []byte) {
		payloads(t, frames)
		_, _ = new(grpcFraming).follow(frames)
	})
}

// FuzzFrame feeds a real gateway, whose berm allows lookups and denies the rest. A pair
// of sockets stands for the tap.
func FuzzFrame(f *testing.F) {
	pair := func(kind int) (*os.File, *os.File) {
		fds, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			f.Fatal(err)
		}
		return os.NewFile(uintptr(fds[0]), "a"), os.NewFile(uintptr(fds[1]), "b")
	}
	inner, outer := pair(unix.SOCK_STREAM)
	tap, sandbox := pair(unix.SOCK_DGRAM)
	conn, _ := gatewayrpc.NewConn(inner, gatewayrpc.MaxFromBerm)
	parent, _ := gatewayrpc.NewConn(outer, gatewayrpc.MaxFromGateway)
	go func() {
		for m, _, err := parent.Receive(); err == nil; m, _, err = parent.Receive() {
			answer := &gatewayrpc.Answer{Denied: "no"}
			if m.Lookup != nil {
				answer = &gatewayrpc.Answer{Number: 1}
			}
			_ = parent.Send(&gatewayrpc.Message{ID: m.ID, Answer: answer}, nil)
		}
	}()
	g := &gateway{berm: &hostClient{conn: conn, waiting: map[uint64]chan reply{}}}
	if _, err := g.setUp(&gatewayrpc.Setup{Version: gatewayrpc.Version, Connections: 100}, tap); err != nil {
		f.Fatal(err)
	}
	go g.berm.listen(nil) //nolint:errcheck // it lasts as long as the test

	// The gateway's own writer makes the seeds, with the addresses swapped.
	next := func() []byte {
		frame := make([]byte, 2048)
		n, _ := sandbox.Read(frame)
		return frame[:n]
	}
	question := "\x00\x01\x00\x35\x00\x1b\x00\x00" + "\x12\x34\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\x01a\x00\x00\x01\x00\x01"
	for _, ends := range [][2]netip.Addr{{netip.AddrFrom4(netaddr.Sandbox4), netip.AddrFrom4(netaddr.Gateway4)}, {netip.AddrFrom16(netaddr.Sandbox6), netip.AddrFrom16(netaddr.Gateway6)}} {
		g.link.send(ends[0], ends[1], 17, []byte(question), 6)
		lookup := next()
		if g.link.handle(lookup); !bytes.HasSuffix(next(), []byte{198, 18, 0, 1}) {
			f.Fatal("the lookup got no address")
		}
		g.link.resetStaleConnection(gatewayrpc.Flow{From: netip.AddrPortFrom(ends[1], 80), To: netip.AddrPortFrom(ends[0], 9)})
		f.Add(lookup)
		f.Add(next())
		g.link.send(ends[0], ends[1], 1, []byte{8, 7: 0}, 2)
		ping := next()
		if g.link.handle(ping); !bytes.HasSuffix(next(), ping[14:]) {
			f.Fatal("the ping was not rejected")
		}
		f.Add(ping)
	}
	go io.Copy(io.Discard, sandbox) //nolint:errcheck // as above
	f.Fuzz(func(t *testing.T, frame []byte) {
		g.link.handle(frame)
		if answer := g.answerDNS(frame); answer != nil {
			testenv.Check(t, new(dnsmessage.Message).Unpack(answer))
		}
		runtime.KeepAlive(tap)
	})
}
