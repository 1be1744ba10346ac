// Package kube is the agent's side of the Kubernetes API. It links only the
// groups that it uses: the whole clientset would add 11 MiB to every node.
package kube

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"weave-cni/internal/version"
)

// Domain is that of our API group and annotations.
const Domain = "weave-cni.internal"

const (
	dialPatience    = 5 * time.Second
	requestPatience = 10 * time.Second
)

// A Client is safe for concurrent use.
type Client struct {
	Host                     string
	core, networking, blocks *rest.RESTClient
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
	config.UserAgent, config.QPS, config.Burst = "weave-kube/"+version.Version, 50, 200
	config.Dial = (&net.Dialer{Timeout: dialPatience}).DialContext
	transport, err := rest.HTTPClientFor(config) // one connection for all
	if err != nil {
		return nil, fmt.Errorf("set up the connection to %s: %w", config.Host, err)
	}
	scheme := runtime.NewScheme()
	errs := [...]error{corev1.AddToScheme(scheme), networkingv1.AddToScheme(scheme), nil, nil, nil}
	addBlockTypes(scheme)
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	c := &Client{Host: config.Host}
	c.core, errs[2] = groupClient(*config, transport, "/api", corev1.SchemeGroupVersion, runtime.ContentTypeProtobuf)
	c.networking, errs[3] = groupClient(*config, transport, "/apis", networkingv1.SchemeGroupVersion, runtime.ContentTypeProtobuf)
	c.blocks, errs[4] = groupClient(*config, transport, "/apis", blockGroup, runtime.ContentTypeJSON)
	return c, errors.Join(errs[:]...)
}

func groupClient(config rest.Config, transport *http.Client, root string, group schema.GroupVersion, contentType string) (*rest.RESTClient, error) {
	config.APIPath, config.GroupVersion, config.ContentType = root, &group, contentType
	return rest.RESTClientForConfigAndClient(&config, transport)
}
