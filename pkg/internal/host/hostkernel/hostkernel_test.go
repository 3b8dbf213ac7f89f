package hostkernel

import "testing"

func TestOldKernels(t *testing.T) {
	for release, fine := range map[string]bool{"4.19.0-27-amd64": false, "5.10.0": false, "5.14.0-427.el9": true, "6.1.0": true} {
		if err := Check(release); (err == nil) != fine {
			t.Errorf("%s: %v", release, err)
		}
	}
}
