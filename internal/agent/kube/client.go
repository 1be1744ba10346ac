// Package kube is the agent's side of the Kubernetes API. It links only the
// groups that it uses: the whole clientset would add 11 MiB to every node.
package kube

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"weave-cni/internal/api/crd"
	"weave-cni/internal/version"
)

const (
	dialTimeout    = 5 * time.Second
	requestTimeout = 10 * time.Second
	// writeTimeout is longer than a webhook may take, so that the API server's error, which names the webhook, comes first.
	writeTimeout = 35 * time.Second
	pageTimeout  = time.Minute // for one page of a list
)

// A Client is safe for concurrent use.
type Client struct {
	host                                string
	core, networking, discovery, custom *rest.RESTClient
	// likelyServices is what Services has learnt of the Service ranges, for when the API cannot be asked.
	likelyServices atomic.Pointer[[]netip.Prefix]
}

// Connect uses KUBECONFIG if that is set, and otherwise the pod's service account. It sends nothing yet.
func Connect() (*Client, error) {
	config, err := rest.InClusterConfig()
	if path := os.Getenv("KUBECONFIG"); path != "" {
		config, err = clientcmd.BuildConfigFromFlags("", path)
	}
	if err != nil {
		return nil, fmt.Errorf("find the Kubernetes API (outside a pod, set KUBECONFIG): %w", err)
	}
	return newClient(config)
}

func newClient(config *rest.Config) (*Client, error) {
	config.UserAgent, config.QPS, config.Burst = "weave-kube/"+version.String(), 50, 200
	config.Dial = dial
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return failureNoter{next} })
	transport, err := rest.HTTPClientFor(config) // one connection for all
	if err != nil {
		return nil, fmt.Errorf("set up the connection to %s: %w", config.Host, err)
	}
	scheme := runtime.NewScheme()
	crd.AddToScheme(scheme)
	err = errors.Join(corev1.AddToScheme(scheme), networkingv1.AddToScheme(scheme), discoveryv1.AddToScheme(scheme))
	config.NegotiatedSerializer = trimming{serializer.NewCodecFactory(scheme).WithoutConversion()}
	groupClient := func(root string, group schema.GroupVersion, contentType string) *rest.RESTClient {
		config.APIPath, config.GroupVersion, config.ContentType = root, &group, contentType
		client, clientErr := rest.RESTClientForConfigAndClient(config, transport)
		err = errors.Join(err, clientErr)
		return client
	}
	c := &Client{
		host:       config.Host,
		core:       groupClient("/api", corev1.SchemeGroupVersion, runtime.ContentTypeProtobuf),
		networking: groupClient("/apis", networkingv1.SchemeGroupVersion, runtime.ContentTypeProtobuf),
		discovery:  groupClient("/apis", discoveryv1.SchemeGroupVersion, runtime.ContentTypeProtobuf),
		custom:     groupClient("/apis", crd.GroupVersion, runtime.ContentTypeJSON),
	}
	return c, err
}
