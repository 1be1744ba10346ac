//go:build e2e

package vm

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"weave-cni/integration/harness"
)

const weave = harness.GuestCheckout + "/bin/weave"

// The ways that traffic takes on a busyHost.
const (
	betweenContainers = "http://10.32.0.2/sh"
	toTheNode         = "http://10.32.0.1:9000/sh"
	toTheOutside      = "http://" + harness.Outside4 + ":9000/"
	toAHostPort       = "http://" + harness.Node4 + ":8080/sh"
)

// A busyHost is a guest with a server under Podman, which has a host port, and a client under containerd.
type busyHost struct {
	*harness.Guest
	clientPID string
}

func newBusyHost(t *testing.T) busyHost {
	g := harness.NewGuest(t)
	outside, err := net.Listen("tcp", harness.Outside4+":9000")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = outside.Close() })
	go func() { _ = http.Serve(outside, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})) }()
	g.Install()
	// With br_netfilter, which Docker and Kubernetes load, a firewall sees the packets between containers too.
	return busyHost{g, g.Sh(`{ modprobe br_netfilter; systemd-run busybox httpd -f -p 9000 -h /srv/rootfs/bin
		podman run --detach --name server --network weave --publish 8080:80 --rootfs /srv/rootfs /bin/httpd -f -p 80 -h /bin
		ctr run --detach --null-io --cni --rootfs /srv/rootfs client /bin/sleep inf; } >/tmp/started 2>&1 || { cat /tmp/started; false; }
		ctr task list | awk '$1 == "client" { print $2 }'`)}
}

// step runs a subtest on the same guest, unless an earlier one has left it in an unknown state.
func (h busyHost) step(name string, run func(t *testing.T)) {
	parent := h.T.(*testing.T)
	defer func() { h.T = parent }()
	if !parent.Failed() {
		parent.Run(name, func(t *testing.T) {
			h.T = t
			run(t)
		})
	}
}

func (h busyHost) get(url string, timeout time.Duration) error {
	if url != toAHostPort {
		_, err := h.Try("nsenter --target %s --net timeout %.0f busybox wget --spider -q %s", h.clientPID, timeout.Seconds(), url)
		return err
	}
	client := http.Client{Timeout: timeout, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Head(url)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func (h busyHost) wantBroken(urls ...string) {
	h.T.Helper()
	for _, url := range urls {
		if h.get(url, 2*time.Second) == nil {
			h.T.Fatalf("%s answers, so the fault is not there", url)
		}
	}
}

// diagnose runs the doctor, which must exit with the status and say the words.
func (h busyHost) diagnose(status int, words ...string) []harness.Finding {
	h.T.Helper()
	output := h.Sh("status=0; %s doctor --json || status=$?; echo; echo $status", weave)
	end := strings.LastIndex(output, "\n")
	harness.Equal(h.T, "the exit status after "+output[:end], output[end+1:], fmt.Sprint(status))
	findings := harness.ToolRun{T: h.T, Stdout: output[:end]}.Findings()
	harness.Mentions(h.T, fmt.Sprint(findings), words...)
	return findings
}

// follow runs a remedy as it was printed, which in a guest can harm nothing. One that ends in doctor --fix must end healthy.
func (h busyHost) follow(f harness.Finding) {
	h.T.Helper()
	h.T.Logf("%s\n$ %s", f.Cause, f.Remedy)
	h.Sh("%s\n", f.Remedy)
}

func (h busyHost) wantTraffic() {
	h.T.Helper()
	for _, url := range []string{betweenContainers, toTheNode, toTheOutside, toAHostPort} {
		if err := h.get(url, harness.Timeout); err != nil {
			h.T.Fatalf("%s: %v\n%v", url, err, h.Sh("%s doctor || true", weave))
		}
	}
}

// wantWhole wants a doctor that finds nothing, too.
func (h busyHost) wantWhole() {
	h.T.Helper()
	h.wantTraffic()
	harness.Equal(h.T, "the findings", fmt.Sprint(h.diagnose(0)), "[]")
}
