package timerwheel

// maxFreeCount is enough chunks for the cascades of two levels.
const maxFreeCount = 2 * slotsPerLevel

// A freeList recycles up to maxFreeCount objects, so that steady traffic does not
// allocate. A sync.Pool would retain every object of a burst for two collections.
type freeList[T any] struct {
	objects []*T
}

// get returns a new object, or a recycled one as it was when put received it.
func (f *freeList[T]) get() *T {
	last := len(f.objects) - 1
	if last < 0 {
		return new(T)
	}
	object := f.objects[last]
	f.objects = f.objects[:last]
	return object
}

func (f *freeList[T]) put(object *T) {
	if len(f.objects) < maxFreeCount {
		f.objects = append(f.objects, object)
	}
}
