"""One file per library. A patch only translates between that library's objects and the dispatcher's."""
