/* Folders that the agent makes in the guest. */
#pragma once

/* Creates a folder and its parents, for everyone to read. A failure shows at the folder's use. */
void folders_make(const char *path);
