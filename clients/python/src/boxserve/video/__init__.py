"""Reading and writing videos, and the program boxserve-video. It needs the extra [video]."""
