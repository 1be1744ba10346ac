package kube

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ClusterID returns the UID of the namespace kube-system, which cannot be deleted, and which no agent can change.
func (c *Client) ClusterID(ctx context.Context) (string, error) {
	var list corev1.NamespaceList
	// A list, since that is the right that the manifests of all releases give.
	err := c.core.Get().Resource("namespaces").Param("fieldSelector", "metadata.name="+metav1.NamespaceSystem).
		Timeout(requestTimeout).Do(ctx).Into(&list)
	if err == nil && len(list.Items) == 0 {
		err = errors.New("there is none yet")
	}
	if err != nil {
		return "", fmt.Errorf("read the namespace kube-system, whose UID salts the password: %w", err)
	}
	return string(list.Items[0].UID), nil
}
