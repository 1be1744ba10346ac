package kube

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"weave-cni/internal/agent/cluster"
)

// fakeAPI answers each of the URLs with its JSON, and forbids all else.
func fakeAPI(t *testing.T, answers map[string]string) *Client {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch answer, known := answers[r.URL.String()]; {
		case !known:
			w.WriteHeader(http.StatusForbidden)
		case answer == "":
			w.WriteHeader(http.StatusNotFound)
		default:
			_, _ = fmt.Fprint(w, answer)
		}
	}))
	t.Cleanup(server.Close)
	path := filepath.Join(t.TempDir(), "kubeconfig")
	config := fmt.Sprintf(`{"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}],
		"clusters": [{"name": "c", "cluster": {"server": %q}}]}`, server.URL)
	if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("KUBECONFIG", path)
	client, err := Connect()
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func TestASearchReadsEveryPageAndKeepsWhatMatches(t *testing.T) {
	const db = `"metadata": {"namespace": "a", "name": "db"}, "spec": {"clusterIPs": ["10.96.0.5"], "ports": [{"nodePort": 30080}]}`
	const other = `"metadata": {"namespace": "b", "name": "x"}, "spec": {"clusterIPs": ["10.96.0.6"]}`
	list := func(version, kind, next, item string) string {
		return fmt.Sprintf(`{"apiVersion": %q, "kind": "%sList", "metadata": {"continue": %q}, "items": [{%s}]}`, version, kind, next, item)
	}
	const slices = "/apis/discovery.k8s.io/v1/namespaces/a/endpointslices?%slabelSelector=kubernetes.io%%2Fservice-name%%3Ddb&limit=500"
	const pods = "/api/v1/pods?fieldSelector=status.phase%21%3DSucceeded%2Cstatus.phase%21%3DFailed%2Cspec.nodeName%3Dn1&limit=500"
	client := fakeAPI(t, map[string]string{
		"/api/v1/namespaces/a/services/db":      `{"apiVersion": "v1", "kind": "Service", ` + db + `}`,
		"/api/v1/namespaces/a/services/none":    "",
		"/api/v1/services?limit=500":            list("v1", "Service", "2", other),
		"/api/v1/services?continue=2&limit=500": list("v1", "Service", "", db),
		fmt.Sprintf(slices, ""):                 list("discovery.k8s.io/v1", "EndpointSlice", "2", ""),
		fmt.Sprintf(slices, "continue=2&"):      list("discovery.k8s.io/v1", "EndpointSlice", "", ""),
		pods:                                    list("v1", "Pod", "", `"spec": {"containers": [{"ports": [{"hostPort": 1}]}]}`),

		"/apis/networking.k8s.io/v1/servicecidrs?limit=500": list("networking.k8s.io/v1", "ServiceCIDR", "",
			`"spec": {"cidrs": ["10.96.0.0/12"]}`),
	})
	addr := netip.MustParseAddr
	for want, q := range map[string]cluster.Search{
		"a/db, 2 slices, <nil>; 0 host ports, [], <nil>":             {Namespace: "a", Name: "db", Endpoints: true},
		"a/db, 0 slices, <nil>; 0 host ports, [], <nil>":             {Namespace: "a", Name: "db"},
		"0 host ports, [], <nil>":                                    {Namespace: "a", Name: "none"},
		"0 host ports, [], cannot read services":                     {Namespace: "b", Name: "db"},
		"a/db, 2 slices, <nil>; 0 host ports, [10.96.0.0/12], <nil>": {Addr: addr("10.96.0.5"), Endpoints: true},
		"a/db, 2 slices, <nil>; 1 host ports, [], <nil>":             {Addr: addr("192.0.2.1"), Node: "n1", Port: 30080, Endpoints: true},
		"0 host ports, [], cannot read pods":                         {Addr: addr("192.0.2.2"), Node: "n2"},
		"b/x, 0 slices, cannot read endpointslices":                  {Addr: addr("10.96.0.6"), Endpoints: true},
	} {
		found, got := client.Search(t.Context(), q), ""
		for _, s := range found.Services {
			got += fmt.Sprintf("%s, %d slices, %v; ", s, len(s.Slices), s.SlicesErr)
		}
		got += fmt.Sprintf("%d host ports, %v, %v", len(found.HostPorts), found.ServiceRanges, found.Err)
		if !strings.HasPrefix(got, want) || strings.Contains(want, "cannot") != strings.Contains(got, "with its RBAC") {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAServiceKeepsAllThatDecidesWhereItLeads(t *testing.T) {
	for text, want := range map[string]string{
		`{"spec": {"clusterIPs": ["None"], "externalName": "x"}}`: "{  []  [] [] [] [] [] [] false false  [] <nil>}",
		`{"spec": {"type": "ExternalName", "externalName": "x"}}`: "{  [] x [] [] [] [] [] [] false false  [] <nil>}",
		`{"metadata": {"namespace": "a", "name": "b", "labels": {"service.kubernetes.io/service-proxy-name": "mesh"}},
			"spec": {"selector": {"k": "v"}, "ports": [{"name": "dns", "port": 53, "protocol": "UDP", "nodePort": 30053}],
				"clusterIPs": ["10.96.0.5", "fd00::5"], "externalIPs": ["192.0.2.1"], "loadBalancerSourceRanges": [" 10.0.0.0/8 "],
				"internalTrafficPolicy": "Local", "externalTrafficPolicy": "Local"},
			"status": {"loadBalancer": {"ingress": [
				{"ip": "192.0.2.2"}, {"ip": "192.0.2.3", "ipMode": "Proxy"}, {"hostname": "h"}]}}}`: "" +
			"{a b [{k [v] false}]  [{{dns 17 53} 30053}] [10.96.0.5 fd00::5] [192.0.2.1] [192.0.2.2] [192.0.2.3] [10.0.0.0/8] " +
			"true true mesh [] <nil>}",
	} {
		if got := fmt.Sprint(*reduceService(decode[corev1.Service](t, text))); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestASliceIsReadAsKubeProxyReadsIt(t *testing.T) {
	addr := netip.MustParseAddr("10.32.0.2")
	for fields, want := range map[string]cluster.Endpoint{
		`"nodeName": "n", "hints": {}`:                                          {Addr: addr, Node: "n", Ready: true, Hinted: true},
		`"conditions": {"ready": false, "serving": true}`:                       {Addr: addr},
		`"conditions": {"ready": false, "terminating": true}`:                   {Addr: addr, Draining: true},
		`"conditions": {"ready": false, "serving": false, "terminating": true}`: {Addr: addr},
	} {
		slice := reduceSlice(decode[discoveryv1.EndpointSlice](t, `{"ports": [{"name": "all"}, {"port": 80}],
			"endpoints": [{"addresses": []}, {"addresses": ["10.32.0.2", "10.32.0.3"], `+fields+`}]}`))
		if fmt.Sprint(slice.Ports) != "[{ 6 80}]" || len(slice.Endpoints) != 1 || slice.Endpoints[0] != want {
			t.Errorf("%s: got %+v", fields, slice)
		}
	}
}

func TestOnlyPortsThatTheKubeletMapsAreHostPorts(t *testing.T) {
	const containers = `"initContainers": [{"ports": [{"hostPort": 1}]}], "containers": [{"ports": [
		{"containerPort": 80}, {"containerPort": 53, "hostPort": 5353, "protocol": "UDP", "hostIP": "192.0.2.1"}]}]`
	for hostNetwork, want := range map[bool]string{false: "[{a/b 192.0.2.1 17 5353 53}]", true: "[]"} {
		pod := fmt.Sprintf(`{"metadata": {"namespace": "a", "name": "b"}, "spec": {"hostNetwork": %t, %s}}`, hostNetwork, containers)
		if got := fmt.Sprint(hostPorts(decode[corev1.Pod](t, pod))); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
