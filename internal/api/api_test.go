package api

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
)

// askAgentThatSays serves one connection.
func askAgentThatSays(t *testing.T, response string) (r Report, err error) {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = bufio.NewReader(conn).ReadString('\n')
			_, _ = io.WriteString(conn, response)
			_ = conn.Close()
		}
	}()
	err = ask(socket, Request{Ask: AskReport}, &r)
	return r, err
}

func TestAnswersAreToldApart(t *testing.T) {
	if r, err := askAgentThatSays(t, `{"result": {"node": "a", "later": 1}}`); r.Node != "a" || err != nil {
		t.Errorf("got %v, %v", r, err)
	}
	if _, err := askAgentThatSays(t, `{"error": "no such pod", "badRequest": true}`); !errors.Is(err, BadQuestion("no such pod")) {
		t.Errorf("a bad question gives %v", err)
	}
	for response, want := range map[string]string{
		`{"error": "no API"}`: "cannot answer: no API", "HTTP/1.1 400 Bad Request\r\n": "earlier release", "": "ask the agent",
	} {
		if _, err := askAgentThatSays(t, response); err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, ErrNoAgent) {
			t.Errorf("%q gives %v, want %q", response, err, want)
		}
	}
	if err := ask(filepath.Join(t.TempDir(), "none"), Request{}, nil); !errors.Is(err, ErrNoAgent) {
		t.Errorf("no socket gives %v", err)
	}
}

func TestStatusHasWeaveNetsLines(t *testing.T) {
	blocks := []netip.Prefix{netip.MustParsePrefix("10.0.0.0/26"), netip.MustParsePrefix("10.0.0.64/26")}
	r := Report{
		Node: "a", Ranges: []Range{{CIDR: netip.MustParsePrefix("10.0.0.0/24"), Blocks: blocks, Exhausted: true}},
		Peers: []Peer{{Node: "b", State: Established}, {Node: "c", State: Failed, Blocks: blocks[:1]}},
	}
	for topic, wants := range map[string][]string{
		"":     {"Connections: 2 (1 established, 1 failed)\n", "Blocks: 10.0.0.0/26 10.0.0.64/26\n", "10.0.0.0/24 is used up"},
		"ipam": {"128 IPs (50.0% of total) (0 active)", "64 IPs (25.0% of total) - unreachable!"},
	} {
		lines, _ := r.Topic(topic)
		for _, want := range wants {
			if text := strings.Join(lines, "\n"); !strings.Contains(text, want) {
				t.Errorf("want %q in:\n%s", want, text)
			}
		}
	}
}

func TestTheStatusWaitsForABlockOnlyWithoutOne(t *testing.T) {
	blocks, gateway := []netip.Prefix{netip.MustParsePrefix("10.0.0.0/26")}, netip.MustParseAddr("10.0.0.1")
	for want, r := range map[string]Range{
		"waiting for a block": {}, "starting": {Blocks: blocks}, "waiting for another": {Blocks: blocks, Gateway: gateway},
		"ready": {Blocks: blocks, Gateway: gateway, Free: 1},
	} {
		if got := (Report{Ranges: []Range{r}}).ipamStatus(); !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAConnectionKeepsWeaveNetsColumnsAndEndsInItsPath(t *testing.T) {
	r := Report{MTU: 1440, Encryption: Encryption{Userspace: true}}
	for want, peer := range map[string]Peer{
		"fastdp (b) mtu=1440 vxlan":                                {},
		"fastdp (b) mtu=1440 direct (not encrypted: why)":          {Path: PathDirect, Note: "not encrypted: why"},
		"sleeve (b) mtu=1440 encrypted wireguard via c: no answer": {Path: PathWireGuard, Via: "c", Cause: "no answer"},
		"fastdp (b) mtu=1440: wrong password":                      {Path: PathNone, Cause: "wrong password"},
	} {
		peer.Node, peer.State = "b", Failed
		r.Peers = []Peer{peer}
		if got := strings.Join(strings.Fields(r.connections()[0]), " "); got != "-> - failed "+want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
