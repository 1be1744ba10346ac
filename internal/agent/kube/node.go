package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/reduce"
	"weave-cni/internal/api"
)

// nodePatch sets the annotations and, if it has changed, the condition.
func nodePatch(old, p cluster.Published, now metav1.Time) map[string]any {
	type object = map[string]any
	patch := object{"metadata": object{"annotations": reduce.AnnotationsOf(p)}}
	if p.Condition == old.Condition {
		return patch
	}
	condition := object{
		"type": corev1.NodeNetworkUnavailable, "status": corev1.ConditionFalse,
		"reason": p.Condition.Reason, "message": p.Condition.Message, "lastHeartbeatTime": now,
	}
	if p.Condition.Unavailable {
		condition["status"] = corev1.ConditionTrue
	}
	if old.Condition.Reason == "" || old.Condition.Unavailable != p.Condition.Unavailable {
		condition["lastTransitionTime"] = now
	}
	patch["status"] = object{"conditions": []object{condition}}
	return patch
}

// Publish updates the Node's annotations and its NetworkUnavailable condition.
func (c *Client) Publish(ctx context.Context, n *cluster.Node, p cluster.Published) error {
	body, err := json.Marshal(nodePatch(n.Published, p, metav1.Now()))
	if err == nil {
		err = c.core.Patch(types.StrategicMergePatchType).Resource("nodes").Name(n.Name).SubResource("status").
			Body(body).Timeout(writeTimeout).Do(ctx).Error()
	}
	if err != nil {
		return fmt.Errorf("cannot update the status of Node %s: %w", n.Name, err)
	}
	return nil
}

// NodeIsGone asks the API server, not the cache: a new Node's block may reach the cache before the Node does.
func (c *Client) NodeIsGone(ctx context.Context, name string) (bool, error) {
	err := c.core.Get().Resource("nodes").Name(name).Timeout(requestTimeout).Do(ctx).Error()
	if err != nil && !apierrors.IsNotFound(err) {
		return false, fmt.Errorf("look for Node %s: %w", name, err)
	}
	return err != nil, nil
}

// Warn records an Event about a node. It goes to kube-system.
func (c *Client) Warn(ctx context.Context, node, reason, message string) error {
	// The UID is the node's name: the kubelet writes it so, and kubectl describe node searches by it.
	return c.warn(ctx, corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: node, UID: types.UID(node)}, node, reason, message)
}

// WarnPod records an Event about a Pod, in its namespace.
func (c *Client) WarnPod(ctx context.Context, pod *cluster.Pod, reason, message string) error {
	about := corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: types.UID(pod.UID)}
	return c.warn(ctx, about, pod.Node, reason, message)
}

// WarnPolicy records a node's Event about a NetworkPolicy, in its namespace.
func (c *Client) WarnPolicy(ctx context.Context, p *cluster.Policy, node, reason, message string) error {
	about := corev1.ObjectReference{
		APIVersion: "networking.k8s.io/v1", Kind: "NetworkPolicy", Namespace: p.Namespace, Name: p.Name, UID: types.UID(p.UID),
	}
	return c.warn(ctx, about, node, reason, message)
}

func (c *Client) warn(ctx context.Context, about corev1.ObjectReference, node, reason, message string) error {
	const longestMessage = 1000
	event := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "weave-net-"}, InvolvedObject: about,
		Type: corev1.EventTypeWarning, Reason: reason, Action: "Networking", EventTime: metav1.NowMicro(),
		Message:             fmt.Sprintf("%.*s", longestMessage, message),
		ReportingController: api.Domain + "/weave-kube", ReportingInstance: fmt.Sprintf("%.128s", node),
	}
	err := c.core.Post().Namespace(cmp.Or(about.Namespace, metav1.NamespaceSystem)).Resource("events").Body(event).
		Timeout(writeTimeout).Do(ctx).Error()
	if err != nil {
		return fmt.Errorf("cannot record the Event %s: %w", reason, err)
	}
	return nil
}
