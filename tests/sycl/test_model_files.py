from any_gpu.model_files import (  # noqa: F401
    test_a_file_is_loaded_where_the_model_has_moved_and_copied_with_it,
    test_ids_that_are_cropped_on_their_way_to_the_host_are_not_saved,
)
