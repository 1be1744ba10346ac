//go:build e2e

package faults

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"

	"weave-cni/integration/harness"
)

// startWebhook has the API server ask a pod about every write. The pod allows them all.
func (s *scene) startWebhook(pod *harness.KubePod) (calls *atomic.Int64, remove func()) {
	calls, addr := &atomic.Int64{}, pod.Addrs[0]
	harness.SwitchSh(s.T, `openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout %s/key -out %[1]s/certificate \
		-subj /CN=webhook -addext subjectAltName=IP:%s`, harness.Scratch, addr)
	certificate := harness.SwitchSh(s.T, "cat %s/certificate", harness.Scratch)
	pair, err := tls.X509KeyPair([]byte(certificate), []byte(harness.SwitchSh(s.T, "cat %s/key", harness.Scratch)))
	pod.Node.Must(err)
	server := &httptest.Server{Listener: pod.ListenTCP(8443), TLS: &tls.Config{Certificates: []tls.Certificate{pair}}}
	server.Config = &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review struct{ Request struct{ UID string } }
		_ = json.NewDecoder(r.Body).Decode(&review) // the API server refuses an answer with no UID
		calls.Add(1)
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": {"uid": %q, "allowed": true}}`,
			review.Request.UID)
	})}
	server.StartTLS()
	s.T.Cleanup(server.Close)
	s.Apply(fmt.Sprintf(`{"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
		"metadata": {"name": "everything"}, "webhooks": [{
			"name": "everything.example.com", "failurePolicy": "Fail", "sideEffects": "None", "admissionReviewVersions": ["v1"],
			"rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*/*"], "operations": ["*"]}],
			"clientConfig": {"url": "https://%s:8443", "caBundle": %q}}]}`, addr, base64.StdEncoding.EncodeToString([]byte(certificate))))
	return calls, func() { s.Kubectl("delete validatingwebhookconfiguration everything") }
}

// A proxy stands between a node's agent and the API. Like an older server it refuses to stream a list, and it fails every third list.
type proxy struct {
	server             *httptest.Server
	kubeconfig         string
	down               atomic.Bool
	lists, failedLists atomic.Int64
}

func (s *scene) startProxy(node string) *proxy {
	n, p := s.Nodes[node], &proxy{kubeconfig: "/var/lib/weave/kubeconfig"}
	token := s.Kubectl("create token -n kube-system weave-net")
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: "172.30.0.1:6443"})
	forward.FlushInterval = -1
	forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	forward.Transport = &http.Transport{
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, // the lab has its own authority
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			return n.Self().Dial("tcp", "172.30.0.1", 6443, harness.Timeout)
		},
	}
	p.server = &httptest.Server{Listener: n.Self().ListenTCP(8001)}
	p.server.Config = &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		switch {
		case p.down.Load():
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		case query.Has("sendInitialEvents"):
			w.WriteHeader(http.StatusUnprocessableEntity)
			return
		case query.Has("resourceVersion") && !query.Has("watch") && p.lists.Add(1)%3 == 0:
			p.failedLists.Add(1)
			w.WriteHeader(http.StatusGatewayTimeout)
			return
		}
		r.Header.Set("Authorization", "Bearer "+token)
		forward.ServeHTTP(w, r)
	})}
	p.server.Start()
	s.T.Cleanup(func() { _ = p.server.Config.Close() })
	n.Write(p.kubeconfig, `{"apiVersion": "v1", "kind": "Config", "current-context": "proxy",
		"contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
		"clusters": [{"name": "proxy", "cluster": {"server": "http://127.0.0.1:8001"}}]}`)
	return p
}

func (p *proxy) setDown(down bool) {
	if p.down.Store(down); down {
		p.server.CloseClientConnections()
	}
}
