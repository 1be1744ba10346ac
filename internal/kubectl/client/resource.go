package client

import (
	"context"
	"encoding/json"
	"path"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"weave-cni/internal/api/crd"
)

const (
	pageSize     = "2000"
	fieldManager = "kubectl-weave"
)

// A Resource is one kind of object, in one namespace or in all.
type Resource[T any] struct {
	client    *Client
	resource  schema.GroupVersionResource
	namespace string
}

// Selectors narrow a list. Either may be empty.
type Selectors struct{ Labels, Fields string }

// Nodes returns that resource.
func (c *Client) Nodes() Resource[corev1.Node] { return core[corev1.Node](c, "nodes", "") }

// Namespaces returns that resource.
func (c *Client) Namespaces() Resource[corev1.Namespace] {
	return core[corev1.Namespace](c, "namespaces", "")
}

// Pods returns that resource.
func (c *Client) Pods(namespace string) Resource[corev1.Pod] {
	return core[corev1.Pod](c, "pods", namespace)
}

// Events returns that resource.
func (c *Client) Events(namespace string) Resource[corev1.Event] {
	return core[corev1.Event](c, "events", namespace)
}

// Services returns that resource.
func (c *Client) Services(namespace string) Resource[corev1.Service] {
	return core[corev1.Service](c, "services", namespace)
}

// Secrets returns that resource.
func (c *Client) Secrets(namespace string) Resource[corev1.Secret] {
	return core[corev1.Secret](c, "secrets", namespace)
}

// ServiceAccounts returns that resource.
func (c *Client) ServiceAccounts(namespace string) Resource[corev1.ServiceAccount] {
	return core[corev1.ServiceAccount](c, "serviceaccounts", namespace)
}

// ConfigMaps returns that resource.
func (c *Client) ConfigMaps(namespace string) Resource[corev1.ConfigMap] {
	return core[corev1.ConfigMap](c, "configmaps", namespace)
}

// DaemonSets returns that resource.
func (c *Client) DaemonSets(namespace string) Resource[appsv1.DaemonSet] {
	return Resource[appsv1.DaemonSet]{c, appsv1.SchemeGroupVersion.WithResource("daemonsets"), namespace}
}

// Deployments returns that resource.
func (c *Client) Deployments(namespace string) Resource[appsv1.Deployment] {
	return Resource[appsv1.Deployment]{c, appsv1.SchemeGroupVersion.WithResource("deployments"), namespace}
}

// StatefulSets returns that resource.
func (c *Client) StatefulSets(namespace string) Resource[appsv1.StatefulSet] {
	return Resource[appsv1.StatefulSet]{c, appsv1.SchemeGroupVersion.WithResource("statefulsets"), namespace}
}

// Policies returns the NetworkPolicies.
func (c *Client) Policies(namespace string) Resource[networkingv1.NetworkPolicy] {
	return Resource[networkingv1.NetworkPolicy]{c, networkingv1.SchemeGroupVersion.WithResource("networkpolicies"), namespace}
}

// ServiceCIDRs returns that resource.
func (c *Client) ServiceCIDRs() Resource[networkingv1.ServiceCIDR] {
	return Resource[networkingv1.ServiceCIDR]{c, networkingv1.SchemeGroupVersion.WithResource("servicecidrs"), ""}
}

// MulticastReports returns them.
func (c *Client) MulticastReports() Resource[crd.MulticastReport] {
	return Resource[crd.MulticastReport]{c, crd.GroupVersion.WithResource(crd.MulticastReports), ""}
}

// Blocks returns the AddressBlocks.
func (c *Client) Blocks() Resource[crd.AddressBlock] {
	return Resource[crd.AddressBlock]{c, crd.GroupVersion.WithResource(crd.AddressBlocks), ""}
}

// Like returns the resource of an object from a manifest.
func (c *Client) Like(object *unstructured.Unstructured) Resource[unstructured.Unstructured] {
	resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
	return Resource[unstructured.Unstructured]{c, resource, object.GetNamespace()}
}

func core[T any](c *Client, name, namespace string) Resource[T] {
	return Resource[T]{c, corev1.SchemeGroupVersion.WithResource(name), namespace}
}

// stream returns a request with no timeout.
func (r Resource[T]) stream(method string) *rest.Request {
	root := path.Join("/apis", r.resource.Group, r.resource.Version)
	if r.resource.Group == "" {
		root = "/api/v1"
	}
	return r.client.rest.Verb(method).AbsPath(root).NamespaceIfScoped(r.namespace, r.namespace != "").Resource(r.resource.Resource)
}

func (r Resource[T]) request(method string) *rest.Request {
	return r.stream(method).Timeout(r.client.timeout)
}

// Each visits the objects a page at a time. A resource that the cluster does not have has no objects.
func (r Resource[T]) Each(ctx context.Context, s Selectors, visit func(*T)) error {
	for next := ""; ; {
		page, err := r.request("GET").SetHeader("Accept", runtime.ContentTypeProtobuf+","+runtime.ContentTypeJSON).
			Param("labelSelector", s.Labels).Param("fieldSelector", s.Fields).Param("limit", pageSize).Param("continue", next).
			Do(ctx).Get()
		if apierrors.IsNotFound(err) {
			return nil
		} else if err != nil {
			return r.client.explain(err, "list "+r.resource.Resource)
		}
		err = meta.EachListItemWithAlloc(page, func(item runtime.Object) error {
			item.(metav1.Object).SetManagedFields(nil)
			visit(any(item).(*T))
			return nil
		})
		if next = page.(metav1.ListInterface).GetContinue(); err != nil || next == "" {
			return err
		}
	}
}

// List is Each for objects that all fit in memory.
func (r Resource[T]) List(ctx context.Context, s Selectors) (all []*T, err error) {
	err = r.Each(ctx, s, func(object *T) { all = append(all, object) })
	return all, err
}

// Get returns nil if there is no such object.
func (r Resource[T]) Get(ctx context.Context, name string) (*T, error) {
	object, err := r.do(ctx, r.request("GET").Name(name), "read "+r.describe(name))
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return object, err
}

// Create returns the object as it was stored.
func (r Resource[T]) Create(ctx context.Context, object *T) (*T, error) {
	request := r.request("POST").SetHeader("Content-Type", runtime.ContentTypeJSON).Param("fieldManager", fieldManager)
	return r.send(ctx, request, object, "create "+r.resource.Resource)
}

// TryCreate is a dry run of Create.
func (r Resource[T]) TryCreate(ctx context.Context, object *T) error {
	request := r.request("POST").SetHeader("Content-Type", runtime.ContentTypeJSON).Param("dryRun", metav1.DryRunAll)
	_, err := r.send(ctx, request, object, "create "+r.resource.Resource)
	return err
}

// Apply is a server-side apply, which takes over the fields that the object has.
func (r Resource[T]) Apply(ctx context.Context, name string, object *T) error {
	request := r.request("PATCH").Name(name).SetHeader("Content-Type", string(types.ApplyPatchType)).
		Param("fieldManager", fieldManager).Param("force", "true")
	_, err := r.send(ctx, request, object, "apply "+r.describe(name))
	return err
}

// PatchStatus sends a strategic merge patch, which may change annotations too.
func (r Resource[T]) PatchStatus(ctx context.Context, name string, patch any) error {
	request := r.request("PATCH").Name(name).SubResource("status").SetHeader("Content-Type", string(types.StrategicMergePatchType))
	_, err := r.send(ctx, request, patch, "update "+r.describe(name))
	return err
}

// Delete succeeds too if there is no such object. With force it does not wait for a pod's kubelet.
func (r Resource[T]) Delete(ctx context.Context, name string, force bool) error {
	request := r.request("DELETE").Name(name)
	if force {
		request.Param("gracePeriodSeconds", "0")
	}
	if err := request.Do(ctx).Error(); !apierrors.IsNotFound(err) {
		return r.client.explain(err, "delete "+r.describe(name))
	}
	return nil
}

func (r Resource[T]) describe(name string) string { return path.Join(r.resource.Resource, name) }

func (r Resource[T]) send(ctx context.Context, request *rest.Request, body any, action string) (*T, error) {
	encoded, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	return r.do(ctx, request.Body(encoded), action)
}

func (r Resource[T]) do(ctx context.Context, request *rest.Request, action string) (*T, error) {
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return nil, r.client.explain(err, action)
	}
	body, _ := result.Raw() // its error is the one above
	object := new(T)
	return object, json.Unmarshal(body, object)
}
