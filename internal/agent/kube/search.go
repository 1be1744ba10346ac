package kube

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"weave-cni/internal/agent/cluster"
)

// Search reads from the API what a name or an address leads to, and keeps nothing. Only ctx bounds its time.
func (c *Client) Search(ctx context.Context, q cluster.Search) (found cluster.Found) {
	if q.Name != "" {
		found.Services, found.Err = c.serviceNamed(ctx, q.Namespace, q.Name)
	} else {
		found = c.searchByAddr(ctx, q)
	}
	for _, s := range found.Services {
		if q.Endpoints && s.ExternalName == "" {
			ofService := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + s.Name}
			s.SlicesErr = eachItem(ctx, c.discovery, s.Namespace, "endpointslices", ofService, func(slice *discoveryv1.EndpointSlice) {
				s.Slices = append(s.Slices, reduceSlice(slice))
			})
		}
	}
	return found
}

func (c *Client) serviceNamed(ctx context.Context, namespace, name string) ([]*cluster.Service, error) {
	var service corev1.Service
	switch err := unthrottled(c.core).Namespace(namespace).Resource("services").Name(name).Do(ctx).Into(&service); {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, readError("services", err)
	}
	return []*cluster.Service{reduceService(&service)}, nil
}

// searchByAddr goes through all Services, since the API selects by none of their addresses but the first.
func (c *Client) searchByAddr(ctx context.Context, q cluster.Search) (found cluster.Found) {
	found.Err = eachItem(ctx, c.core, "", "services", metav1.ListOptions{}, func(service *corev1.Service) {
		if s := reduceService(service); q.Matches(s) {
			found.Services = append(found.Services, s)
		}
	})
	if q.Node != "" {
		onNode := metav1.ListOptions{FieldSelector: notEnded + ",spec.nodeName=" + q.Node}
		found.Err = cmp.Or(found.Err, eachItem(ctx, c.core, "", pods, onNode, func(pod *corev1.Pod) {
			found.HostPorts = append(found.HostPorts, hostPorts(pod)...)
		}))
	} else if q.Endpoints && found.Err == nil {
		found.ServiceRanges = c.serviceRanges(ctx)
	} else if likely := c.likelyServices.Load(); found.Err != nil && likely != nil {
		found.ServiceRanges = *likely
	}
	return found
}

func (c *Client) serviceRanges(ctx context.Context) (ranges []netip.Prefix) {
	// The API has these only since Kubernetes 1.33, so a failure just adds nothing.
	_ = eachItem(ctx, c.networking, "", "servicecidrs", metav1.ListOptions{}, func(item *networkingv1.ServiceCIDR) {
		for _, text := range item.Spec.CIDRs {
			ranges = append(ranges, prefix(text))
		}
	})
	return ranges
}

// eachItem holds one page of a list at a time. With no namespace it lists all.
func eachItem[O runtime.Object](
	ctx context.Context, client *rest.RESTClient, namespace, resource string, options metav1.ListOptions, visit func(O),
) error {
	for options.Limit = pageSize; ; {
		page, err := unthrottled(client).NamespaceIfScoped(namespace, namespace != "").Resource(resource).
			SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion).Do(ctx).Get()
		if err == nil {
			err = meta.EachListItem(page, func(object runtime.Object) error { visit(object.(O)); return nil })
		}
		if err != nil {
			return readError(resource, err)
		}
		if options.Continue = page.(metav1.ListInterface).GetContinue(); options.Continue == "" {
			return nil
		}
	}
}

// unthrottled keeps a run of questions from using up the rate that the controllers' requests share.
func unthrottled(client *rest.RESTClient) *rest.Request { return client.Get().Throttle(nil) }

func readError(resource string, err error) error {
	if apierrors.IsForbidden(err) {
		return fmt.Errorf("cannot read %s: %w; apply this release's manifest, with its RBAC", resource, err)
	}
	return fmt.Errorf("cannot read %s: %w", resource, err)
}
