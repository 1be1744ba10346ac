package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"weave-cni/internal/agent/cluster"
)

// Agents of all releases read each other's annotations.
const (
	gatewaysAnnotation = Domain + "/gateways"
	mtuAnnotation      = Domain + "/mtu"
)

// appendAddr skips what is no address.
func appendAddr(addrs []netip.Addr, text string) []netip.Addr {
	if addr, err := netip.ParseAddr(text); err == nil {
		return append(addrs, addr.Unmap())
	}
	return addrs
}

func reduceNode(n *corev1.Node) *cluster.Node {
	reduced := &cluster.Node{Name: n.Name, UID: string(n.UID)}
	for _, address := range n.Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			reduced.Addrs = appendAddr(reduced.Addrs, address.Address)
		}
	}
	for text := range strings.SplitSeq(n.Annotations[gatewaysAnnotation], ",") {
		reduced.Published.Gateways = appendAddr(reduced.Published.Gateways, text)
	}
	reduced.Published.MTU, _ = strconv.Atoi(n.Annotations[mtuAnnotation]) // 0 until its agent has started
	for _, c := range n.Status.Conditions {
		if c.Type == corev1.NodeNetworkUnavailable {
			reduced.Published.Condition = cluster.Condition{Unavailable: c.Status != corev1.ConditionFalse, Reason: c.Reason, Message: c.Message}
		}
	}
	return reduced
}

// Publish updates the node's annotations and, if it differs, its condition.
func (c *Client) Publish(ctx context.Context, n *cluster.Node, p cluster.Published) error {
	type object = map[string]any
	patch := object{"metadata": object{"annotations": object{
		gatewaysAnnotation: strings.ReplaceAll(strings.Trim(fmt.Sprint(p.Gateways), "[]"), " ", ","),
		mtuAnnotation:      strconv.Itoa(p.MTU),
	}}}
	if old := n.Published.Condition; p.Condition != old {
		condition := object{
			"type": corev1.NodeNetworkUnavailable, "status": map[bool]corev1.ConditionStatus{true: corev1.ConditionTrue, false: corev1.ConditionFalse}[p.Condition.Unavailable],
			"reason": p.Condition.Reason, "message": p.Condition.Message, "lastHeartbeatTime": metav1.Now(),
		}
		if old.Reason == "" || old.Unavailable != p.Condition.Unavailable {
			condition["lastTransitionTime"] = metav1.Now()
		}
		patch["status"] = object{"conditions": []object{condition}}
	}
	body, err := json.Marshal(patch)
	if err == nil {
		err = c.core.Patch(types.StrategicMergePatchType).Resource("nodes").Name(n.Name).SubResource("status").
			Body(body).Timeout(requestPatience).Do(ctx).Error()
	}
	if err != nil {
		return fmt.Errorf("update the status of Node %s: %w", n.Name, err)
	}
	return nil
}

// NodeIsGone asks the API server itself: a new Node's block may reach the cache before the Node does.
func (c *Client) NodeIsGone(ctx context.Context, name string) (bool, error) {
	err := c.core.Get().Resource("nodes").Name(name).Timeout(requestPatience).Do(ctx).Error()
	if err != nil && !apierrors.IsNotFound(err) {
		return false, fmt.Errorf("look for Node %s: %w", name, err)
	}
	return err != nil, nil
}

// Warn records an Event about a node. It goes to kube-system, so that we need no rights elsewhere.
func (c *Client) Warn(ctx context.Context, node, reason, message string) error {
	const longestMessage = 1000
	event := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "weave-net-"},
		// kubectl describe node looks for the name in the place of the UID, as the kubelet writes it.
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: node, UID: types.UID(node)},
		Type:           corev1.EventTypeWarning, Reason: reason, Action: "Networking", Message: fmt.Sprintf("%.*s", longestMessage, message),
		EventTime: metav1.NowMicro(), ReportingController: Domain + "/weave-kube", ReportingInstance: fmt.Sprintf("%.128s", node),
	}
	if err := c.core.Post().Namespace(metav1.NamespaceSystem).Resource("events").Body(event).Timeout(requestPatience).Do(ctx).Error(); err != nil {
		return fmt.Errorf("record the Event %s: %w", reason, err)
	}
	return nil
}
