package node

import "crypto/rand"

// AccessKey returns the key from which the access tokens of E2B's SDKs are made. It is the same after a restart.
func (n *Node) AccessKey() (key []byte, _ error) {
	bucket := n.db.Bucket("e2b")
	if found, err := bucket.GetJSON("access_key", &key); found || err != nil {
		return key, err
	}
	key = make([]byte, 32)
	_, _ = rand.Read(key) // never fails
	return key, bucket.PutJSON("access_key", key)
}
